// The trial that decides whether a batch is launched as a graph.
//
// A trial times launches that the caller makes anyway, so nothing runs twice. A launch's path depends
// only on its number, so all ranks try the same path together. They must, because each rank's time
// depends on its peers.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "settings/settings.hpp"

namespace tutti {

struct BatchTrial {
  static constexpr std::size_t kWarmUps = 2;
  static constexpr std::size_t kTimed = 10;
  /// Launches from one trial to the next. The faster path can change, for example if buffers start to vary.
  static constexpr std::uint64_t kPeriod = 4096;

  struct Step {
    BatchPath path;
    std::optional<std::size_t> timed;  ///< the index among the timed launches
  };

  /// Empty if launch number `launch` is not part of a trial.
  static constexpr std::optional<Step> step(std::uint64_t launch) {
    const std::size_t place = launch % kPeriod;
    if (place >= kWarmUps + kTimed) return std::nullopt;
    return Step{place % 2 == 0 ? BatchPath::kGraph : BatchPath::kPlain,
                place >= kWarmUps ? std::optional(place - kWarmUps) : std::nullopt};
  }

  /// Takes medians, so that a peer that is late once or twice does not decide.
  explicit constexpr BatchTrial(const std::array<double, kTimed>& microseconds)
      : graph(median(microseconds, 0)), plain(median(microseconds, 1)) {}

  [[nodiscard]] constexpr BatchPath winner() const {
    return graph < plain ? BatchPath::kGraph : BatchPath::kPlain;
  }

  double graph;
  double plain;

 private:
  static constexpr double median(const std::array<double, kTimed>& all, std::size_t first) {
    std::array<double, kTimed / 2> own{};
    for (std::size_t i = 0; i < own.size(); ++i) own.at(i) = all.at(first + 2 * i);
    std::ranges::sort(own);
    return own[own.size() / 2];
  }
};

}  // namespace tutti
