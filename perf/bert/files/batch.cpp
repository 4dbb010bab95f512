#include "bert/files/batch.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "bert/failure.hpp"
#include "bert/files/file.hpp"
#include "bert/files/safetensors.hpp"
#include "bert/noise.hpp"

namespace tutti::bert {
namespace {

// These limits keep every GEMM dimension and stride within an int.
constexpr std::size_t kMaxSequences = std::size_t{1} << 16;
constexpr std::size_t kMaxTokens = std::size_t{1} << 20;

constexpr const char* kHiddenStatesVersion = "1";

/// All ids and token types are 0, and nothing is padding.
Batch blank_batch(std::size_t sequences, std::size_t length, const Config& config) {
  if (length == 0 || length > config.positions) {
    fail("the sequences have {} tokens, and the model takes 1 to {}", length, config.positions);
  }
  const std::size_t maximum = std::min(kMaxSequences, kMaxTokens / length);
  if (sequences == 0 || sequences > maximum) {
    fail("the batch has {} sequences, and may have 1 to {} of this length", sequences, maximum);
  }
  const std::vector<std::int32_t> zeros(sequences * length, 0);
  return {sequences, length, zeros, zeros, std::vector<std::int32_t>(zeros.size(), 1)};
}

template <class Integer>
std::int64_t integer_at(const Tensor& tensor, std::size_t index) {
  Integer value = 0;
  std::memcpy(&value, tensor.bytes.data() + index * sizeof value, sizeof value);
  return value;
}

/// An input tensor with one entry per token. Entries must be below `bound`.
struct Field {
  const char* name;
  const char* older_name;  ///< in the original BERT and in MLPerf
  std::vector<std::int32_t> Batch::* member;
  std::size_t bound;
  const char* range_name;
};

void read_field(const std::string& name, const Tensor& tensor, const Field& field, Batch& batch) {
  if (tensor.type != "I64" && tensor.type != "I32") fail("{} is {}, not I64 or I32", name, tensor.type);
  if (const Shape shape{batch.sequences, batch.length}; tensor.shape != shape) {
    fail("{} has the shape {}, and input_ids {}", name, format_shape(tensor.shape), format_shape(shape));
  }
  const auto entry = tensor.type == "I64" ? integer_at<std::int64_t> : integer_at<std::int32_t>;
  for (std::size_t token = 0; token < batch.tokens(); ++token) {
    const std::int64_t value = entry(tensor, token);
    if (value < 0 || std::cmp_greater_equal(value, field.bound)) {
      fail("{}[{}][{}] is {}, outside {} (0 to {})", name, token / batch.length, token % batch.length, value,
           field.range_name, field.bound - 1);
    }
    (batch.*field.member)[token] = static_cast<std::int32_t>(value);
  }
}

Batch parse_batch(std::span<const std::byte> file, const Config& config) {
  Tensors tensors = parse_safetensors(file);
  if (!tensors.contains("input_ids")) fail("it has no tensor input_ids");
  const Shape& shape = tensors.at("input_ids").shape;
  if (shape.size() != 2) fail("input_ids has the shape {}, not [sequences, tokens]", format_shape(shape));

  Batch batch = blank_batch(shape[0], shape[1], config);
  for (const Field& field :
       {Field{"input_ids", "input_ids", &Batch::ids, config.vocabulary, "the vocabulary"},
        Field{"token_type_ids", "segment_ids", &Batch::token_types, config.token_types, "the token types"},
        Field{"attention_mask", "input_mask", &Batch::mask, 2, "a mask's values"}}) {
    const auto tensor = tensors.extract(tensors.contains(field.name) ? field.name : field.older_name);
    if (tensors.contains(field.older_name)) fail("it has both {} and {}", field.name, field.older_name);
    if (tensor) read_field(tensor.key(), tensor.mapped(), field, batch);
  }
  if (!tensors.empty()) {
    fail("its tensor {:.200} is not input_ids, attention_mask or token_type_ids; rename or remove it",
         tensors.begin()->first);
  }
  for (std::size_t sequence = 0; sequence < batch.sequences; ++sequence) {
    const auto mask = std::span(batch.mask).subspan(sequence * batch.length, batch.length);
    if (std::ranges::count(mask, 1) == 0) fail("attention_mask[{}] is all padding", sequence);
  }
  return batch;
}

}  // namespace

Batch Batch::part(std::size_t first, std::size_t count) const {
  const auto of = [&](std::span<const std::int32_t> all) {
    const auto own = all.subspan(first * length, count * length);
    return std::vector(own.begin(), own.end());
  };
  return {count, length, of(ids), of(token_types), of(mask)};
}

Batch read_batch(const std::string& path, const Config& config) {
  return with_error_prefix(path, [&] { return parse_batch(MappedFile(path).bytes(), config); });
}

Batch seeded_batch(std::size_t sequences, std::size_t length, const Config& config) {
  Batch batch = blank_batch(sequences, length, config);
  for (std::size_t token = 0; token < batch.tokens(); ++token) {
    batch.ids[token] = static_cast<std::int32_t>(random_word(0, token) % config.vocabulary);
  }
  return batch;
}

void write_hidden_states(const std::string& path, const Batch& batch, const Config& config,
                         std::span<const float> states) {
  const Tensor tensor{"F32", {batch.sequences, batch.length, config.hidden}};
  with_error_prefix(path, [&] {
    OutputFile file(path);
    file.append(format_safetensors_header({{"last_hidden_state", tensor}},
                                          {{"format", "tutti-bert"}, {"version", kHiddenStatesVersion}}));
    file.append(states);
  });
}

}  // namespace tutti::bert
