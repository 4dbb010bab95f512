#include "bert/files/config.hpp"

#include <array>

#include "bert/failure.hpp"
#include "bert/files/json.hpp"

namespace tutti::bert {
namespace {

constexpr const char* kEpsilon = "layer_norm_eps";

struct SizeField {
  const char* key;
  std::size_t Config::* member;
  std::size_t maximum;
};

// A row of hidden states or of attention scores must fit a GPU block's shared memory.
constexpr std::array<SizeField, 7> kSizeFields{{{"num_hidden_layers", &Config::layers, 1024},
                                                {"hidden_size", &Config::hidden, 8192},
                                                {"num_attention_heads", &Config::heads, 1024},
                                                {"intermediate_size", &Config::intermediate, 65536},
                                                {"vocab_size", &Config::vocabulary, 1 << 24},
                                                {"max_position_embeddings", &Config::positions, 8192},
                                                {"type_vocab_size", &Config::token_types, 1024}}};

/// The settings of which only one value is implemented. It is also the default.
nlohmann::json fixed_settings() {
  return {{"model_type", "bert"},
          {"hidden_act", "gelu"},
          {"position_embedding_type", "absolute"},
          {"is_decoder", false}};
}

}  // namespace

Config parse_config(std::span<const std::byte> file) {
  const nlohmann::json json = parse_json_object(file);
  const nlohmann::json fixed = fixed_settings();
  for (const auto& [key, value] : fixed.items()) {
    if (json.contains(key) && json[key] != value) fail("{} must be {}", key, value.dump());
  }
  Config config;
  for (const auto& [key, member, maximum] : kSizeFields) {
    config.*member = json.contains(key) && json[key].is_number_unsigned() ? json[key].get<std::size_t>() : 0;
    if (config.*member == 0 || config.*member > maximum)
      fail("{} must be a number from 1 to {}", key, maximum);
  }
  if (config.hidden % config.heads != 0) {
    fail("num_attention_heads, {}, does not divide hidden_size, {}", config.heads, config.hidden);
  }
  if (json.contains(kEpsilon)) {
    const double epsilon = json[kEpsilon].is_number() ? json[kEpsilon].get<double>() : -1;
    if (epsilon < 0 || epsilon > 1) fail("{} must be a number from 0 to 1", kEpsilon);
    config.epsilon = static_cast<float>(epsilon);
  }
  return config;
}

std::string format_config(const Config& config) {
  nlohmann::json json = fixed_settings();
  for (const SizeField& field : kSizeFields) json[field.key] = config.*field.member;
  json[kEpsilon] = config.epsilon;
  return json.dump(2) + '\n';
}

}  // namespace tutti::bert
