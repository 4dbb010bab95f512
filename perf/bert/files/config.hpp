// A model's sizes, as in Hugging Face's config.json.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace tutti::bert {

/// By default, BERT-Large.
struct Config {
  std::size_t layers = 24;
  std::size_t hidden = 1024;
  std::size_t heads = 16;
  std::size_t intermediate = 4096;  ///< the feed-forward columns
  std::size_t vocabulary = 30522;
  std::size_t positions = 512;
  std::size_t token_types = 2;
  float epsilon = 1e-12F;  ///< LayerNorm's

  [[nodiscard]] std::size_t head_size() const { return hidden / heads; }
};

/// Refuses a model that would compute something other than BERT's encoder.
Config parse_config(std::span<const std::byte> file);
std::string format_config(const Config& config);

}  // namespace tutti::bert
