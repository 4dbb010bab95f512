// The kernels between the GEMMs. They compute in fp32, on densely packed matrices.
//
// Activations have a row for each token: the first token of every sequence, then the second, and so on. One
// stride then leads through all heads of all sequences, so that attention needs no transposes.
#pragma once

#include <tutti/backend.h>

#include <cstddef>
#include <cstdint>

#include "bert/elements.hpp"

namespace tutti::bert {

/// Added to the scores of padding tokens. Finite, so that the difference of two such scores is not NaN.
inline constexpr float kMasked = -1e30F;

struct Rows {
  std::byte* elements = nullptr;
  Type type = Type::kFloat;
  std::size_t count = 0;
  std::size_t width = 0;
};

struct Norm {
  const std::byte* scale;
  const std::byte* shift;
  float epsilon;
};

/// For each token, its row in each of the three tables.
struct Lookup {
  std::int32_t word;
  std::int32_t position;
  std::int32_t token_type;
};

struct Tables {
  const std::byte* words;
  const std::byte* positions;
  const std::byte* token_types;
};

/// A rank's part of self-attention.
struct Attention {
  std::size_t sequences;
  std::size_t length;
  std::size_t heads;
  std::size_t head_size;
};

/// rows = LayerNorm(word + position + token type)
void embed(const Rows& rows, const Lookup* lookups, const Tables& tables, const Norm& norm,
           tuttiStream_t stream);

/// rows += bias
void add_bias(const Rows& rows, const std::byte* bias, tuttiStream_t stream);

/// rows = GELU(rows + bias)
void add_bias_gelu(const Rows& rows, const std::byte* bias, tuttiStream_t stream);

/// rows = LayerNorm(rows + update + bias)
void add_and_normalise(const Rows& rows, const std::byte* update, const std::byte* bias, const Norm& norm,
                       tuttiStream_t stream);

/// rows = softmax(rows + mask). Each row of `masks`, one per sequence, serves `rows_per_mask` adjacent rows.
void masked_softmax(const Rows& rows, const float* masks, std::size_t rows_per_mask, tuttiStream_t stream);

/// Self-attention in one kernel. `bias` and each row of `qkv` hold a query, a key and a value per head.
using FusedAttention = void (*)(const Attention& attention, const std::byte* qkv, const std::byte* bias,
                                const float* masks, std::byte* context, tuttiStream_t stream);

/// Null unless the current device has such a kernel for this type and size.
#if TUTTI_BACKEND_NVIDIA
FusedAttention find_fused_attention(Type type, std::size_t head_size);
#else
inline FusedAttention find_fused_attention(Type /*type*/, std::size_t /*head_size*/) { return nullptr; }
#endif

}  // namespace tutti::bert
