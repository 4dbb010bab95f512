#include "bert/reference.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <string>

namespace tutti::test {
namespace {

States plus(States states, const States& addend) {
  for (std::size_t token = 0; token < states.size(); ++token) {
    for (std::size_t i = 0; i < states[token].size(); ++i) states[token][i] += addend[token][i];
  }
  return states;
}

States gelu(States states) {
  for (std::vector<double>& row : states) {
    for (double& x : row) x *= std::erfc(-x / std::numbers::sqrt2) / 2;
  }
  return states;
}

/// Works on one sequence.
class Reference {
 public:
  Reference(const bert::Checkpoint& checkpoint, const bert::Batch& batch, std::size_t sequence)
      : checkpoint_(checkpoint),
        config_(checkpoint.config()),
        batch_(batch),
        first_(sequence * batch.length) {}

  [[nodiscard]] States run() const {
    std::vector<std::int32_t> positions(batch_.length);
    std::iota(positions.begin(), positions.end(), 0);
    States x = look_up("word", config_.vocabulary, &batch_.ids[first_]);
    x = plus(x, look_up("position", config_.positions, positions.data()));
    x = plus(x, look_up("token_type", config_.token_types, &batch_.token_types[first_]));
    x = normalise("embeddings", x);
    for (std::size_t layer = 0; layer < config_.layers; ++layer) {
      const std::string name = "encoder.layer." + std::to_string(layer);
      x = add_output(name + ".attention.output", attend(name + ".attention.self", x), x);
      x = add_output(name + ".output", gelu(linear(name + ".intermediate.dense", x, config_.intermediate)),
                     x);
    }
    return x;
  }

 private:
  [[nodiscard]] std::vector<float> tensor(const std::string& name, const bert::Shape& shape) const {
    return checkpoint_.read_all({name, shape});
  }

  [[nodiscard]] States look_up(const std::string& kind, std::size_t entries,
                               const std::int32_t* indices) const {
    const std::vector<float> table =
        tensor("embeddings." + kind + "_embeddings.weight", {entries, config_.hidden});
    States rows;
    for (const std::int32_t index : std::span(indices, batch_.length)) {
      const float* row = &table[index * config_.hidden];
      rows.emplace_back(row, row + config_.hidden);
    }
    return rows;
  }

  [[nodiscard]] States linear(const std::string& name, const States& input, std::size_t outputs) const {
    const std::size_t inputs = input[0].size();
    const std::vector<float> weight = tensor(name + ".weight", {outputs, inputs});
    const std::vector<float> bias = tensor(name + ".bias", {outputs});
    States result;
    for (const std::vector<double>& row : input) {
      result.emplace_back();
      for (std::size_t i = 0; i < outputs; ++i) {
        result.back().push_back(
            std::inner_product(row.begin(), row.end(), &weight[i * inputs], double{bias[i]}));
      }
    }
    return result;
  }

  [[nodiscard]] States normalise(const std::string& name, States states) const {
    const std::vector<float> gamma = tensor(name + ".LayerNorm.weight", {config_.hidden});
    const std::vector<float> beta = tensor(name + ".LayerNorm.bias", {config_.hidden});
    const auto width = static_cast<double>(config_.hidden);
    for (std::vector<double>& row : states) {
      const double mean = std::accumulate(row.begin(), row.end(), 0.0) / width;
      const double variance =
          std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / width - mean * mean;
      for (std::size_t i = 0; i < row.size(); ++i) {
        row[i] = (row[i] - mean) / std::sqrt(variance + config_.epsilon) * gamma[i] + beta[i];
      }
    }
    return states;
  }

  [[nodiscard]] States add_output(const std::string& name, const States& input,
                                  const States& residual) const {
    return normalise(name, plus(linear(name + ".dense", input, config_.hidden), residual));
  }

  [[nodiscard]] States attend(const std::string& name, const States& input) const {
    const States queries = linear(name + ".query", input, config_.hidden);
    const States keys = linear(name + ".key", input, config_.hidden);
    const States values = linear(name + ".value", input, config_.hidden);
    const std::size_t size = config_.hidden / config_.heads;
    States context(input.size(), std::vector<double>(config_.hidden));
    for (std::size_t token = 0; token < input.size(); ++token) {
      for (std::size_t head = 0; head < config_.hidden; head += size) {
        const double* query = &queries[token][head];
        double total = 0;
        for (std::size_t other = 0; other < input.size(); ++other) {
          const double product = std::inner_product(query, query + size, &keys[other][head], 0.0);
          const double weight = batch_.mask[first_ + other] * std::exp(product / std::sqrt(size));
          for (std::size_t i = head; i < head + size; ++i) context[token][i] += weight * values[other][i];
          total += weight;
        }
        for (std::size_t i = head; i < head + size; ++i) context[token][i] /= total;
      }
    }
    return context;
  }

  const bert::Checkpoint& checkpoint_;
  const bert::Config& config_;
  const bert::Batch& batch_;
  std::size_t first_;
};

}  // namespace

States reference_states(const bert::Checkpoint& checkpoint, const bert::Batch& batch) {
  States all;
  for (std::size_t sequence = 0; sequence < batch.sequences; ++sequence) {
    const States states = Reference(checkpoint, batch, sequence).run();
    all.insert(all.end(), states.begin(), states.end());
  }
  return all;
}

}  // namespace tutti::test
