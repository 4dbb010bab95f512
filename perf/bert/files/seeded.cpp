// Weights made from a seed.

#include <bit>
#include <cmath>

#include "bert/files/checkpoint.hpp"
#include "bert/noise.hpp"

namespace tutti::bert {
namespace {

/// weight = centre + step * (random_level() >> dropped)
struct Spread {
  float centre = 0;
  float step = 0;
  int dropped = 0;
};

/// Matrices roughly preserve the magnitude of their input, so that attention is far from uniform. Vectors are
/// large enough that using the wrong one changes the output visibly.
Spread spread_of(const Parameter& parameter) {
  if (parameter.name.ends_with("LayerNorm.weight")) return {.centre = 1, .step = 0x1p-7F, .dropped = 3};
  if (parameter.shape.size() == 1) return {.step = 0x1p-10F};
  return {.step = std::ldexp(0x1p-7F, -(static_cast<int>(std::bit_width(parameter.columns())) - 1) / 2)};
}

class Seeded : public Checkpoint {
 public:
  explicit Seeded(const Config& config) : config_(config) {}

  [[nodiscard]] const Config& config() const override { return config_; }

  [[nodiscard]] std::vector<float> read(const Parameter& parameter, Range rows,
                                        Range columns) const override {
    std::uint64_t seed = 0;
    for (const char letter : parameter.name) seed = hash_combine(seed, static_cast<unsigned char>(letter));
    const auto [centre, step, dropped] = spread_of(parameter);
    std::vector<float> block(rows.count * columns.count);
    for (std::size_t row = 0; row < rows.count; ++row) {
      const std::size_t first = (rows.first + row) * parameter.columns() + columns.first;
      for (std::size_t column = 0; column < columns.count; ++column) {
        const int level = random_level(seed, first + column) >> dropped;
        block[row * columns.count + column] = centre + step * static_cast<float>(level);
      }
    }
    return block;
  }

 private:
  Config config_;
};

}  // namespace

std::unique_ptr<Checkpoint> seeded_checkpoint(const Config& config) {
  return std::make_unique<Seeded>(config);
}

}  // namespace tutti::bert
