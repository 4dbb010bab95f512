// The model's input batch and output hidden states, and their files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bert/files/config.hpp"

namespace tutti::bert {

/// Sequences that are padded to one length. Each vector has an entry for every token, sequence by sequence.
struct Batch {
  std::size_t sequences = 0;
  std::size_t length = 0;
  std::vector<std::int32_t> ids;
  std::vector<std::int32_t> token_types;
  std::vector<std::int32_t> mask;  ///< 0 for padding, else 1

  [[nodiscard]] std::size_t tokens() const { return sequences * length; }
  /// `count` sequences, from `first` on.
  [[nodiscard]] Batch part(std::size_t first, std::size_t count) const;
};

/// Reads a safetensors file with input_ids and, optionally, attention_mask and token_type_ids. Any other
/// tensor is an error.
Batch read_batch(const std::string& path, const Config& config);

/// Random ids, with no padding.
Batch seeded_batch(std::size_t sequences, std::size_t length, const Config& config);

/// Writes `states` to a safetensors file, as last_hidden_state.
void write_hidden_states(const std::string& path, const Batch& batch, const Config& config,
                         std::span<const float> states);

}  // namespace tutti::bert
