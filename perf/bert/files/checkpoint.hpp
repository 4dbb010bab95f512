// Where weights come from.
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
  /// A block of one of the model's parameters, row by row. Nothing outside it is touched.
  [[nodiscard]] virtual std::vector<float> read(const Parameter& parameter, Range rows,
                                                Range columns) const = 0;

  [[nodiscard]] std::vector<float> read_all(const Parameter& parameter) const {
    return read(parameter, {0, parameter.rows()}, {0, parameter.columns()});
  }
};

/// A Hugging Face folder. Every parameter's presence, type and shape is checked here.
std::unique_ptr<Checkpoint> open_folder(const std::string& folder);

/// Weights that depend on nothing but their names and places, and are exact in all three types.
std::unique_ptr<Checkpoint> seeded_checkpoint(const Config& config);

/// Makes a Hugging Face folder, in fp16. It refuses to replace a model.
void save_folder(const Checkpoint& checkpoint, const std::string& folder);

}  // namespace tutti::bert
