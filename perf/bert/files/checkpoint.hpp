// Sources of weights: a Hugging Face folder, or a seeded generator.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bert/files/config.hpp"
#include "bert/files/parameters.hpp"

namespace tutti::bert {

struct Range {
  std::size_t first;
  std::size_t count;
};

class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  [[nodiscard]] virtual const Config& config() const = 0;
  /// Reads a block of `parameter` in row-major order, without touching the rest of the tensor.
  [[nodiscard]] virtual std::vector<float> read(const Parameter& parameter, Range rows,
                                                Range columns) const = 0;

  [[nodiscard]] std::vector<float> read_all(const Parameter& parameter) const {
    return read(parameter, {0, parameter.rows()}, {0, parameter.columns()});
  }
};

/// Opens a Hugging Face folder, and checks the presence, type and shape of every parameter.
std::unique_ptr<Checkpoint> open_folder(const std::string& folder);

/// Weights that depend only on the parameter's name and the element's index, and are exact
/// in all three types.
std::unique_ptr<Checkpoint> seeded_checkpoint(const Config& config);

/// Writes a Hugging Face folder in fp16. Throws if the folder already has a model.
void save_folder(const Checkpoint& checkpoint, const std::string& folder);

}  // namespace tutti::bert
