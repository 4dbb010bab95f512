// Small models and batches, and their files.
#pragma once

#include <gmock/gmock.h>

#include <span>
#include <stdexcept>
#include <string>

#include "bert/files/batch.hpp"
#include "bert/files/safetensors.hpp"

namespace tutti::test {

inline constexpr bert::Config kTiny{
    .layers = 2, .hidden = 128, .heads = 4, .intermediate = 96, .vocabulary = 100, .positions = 160};

template <class Range>
std::span<const std::byte> bytes_of(const Range& range) {
  return std::as_bytes(std::span(range));
}

inline std::string safetensors_file(const bert::Tensors& tensors) {
  std::string file = bert::format_safetensors_header(tensors, {});
  for (const auto& [name, tensor] : tensors) {
    file.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  }
  return file;
}

/// A batch as a safetensors file: ids in 64 bits, as tokenizers write them, and the other tensors in 32.
inline std::string batch_file(const bert::Batch& batch) {
  const bert::Shape shape{batch.sequences, batch.length};
  const std::vector<std::int64_t> ids(batch.ids.begin(), batch.ids.end());
  return safetensors_file({{"input_ids", {"I64", shape, bytes_of(ids)}},
                           {"token_type_ids", {"I32", shape, bytes_of(batch.token_types)}},
                           {"attention_mask", {"I32", shape, bytes_of(batch.mask)}}});
}

/// The message of what `body` throws.
inline std::string refusal(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace tutti::test
