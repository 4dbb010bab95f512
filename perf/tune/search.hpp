// The search for rules. It sees nothing but times, so it can be tried on planted ones.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "settings/tuning_file.hpp"

namespace tutti::perf {

struct Candidate {
  Variant variant{};
  Grid grid;
};

/// Trials in which three communicators have taken turns. Two have the default: what differs between them is
/// noise.
struct Contest {
  std::vector<double> standard;
  std::vector<double> twin;
  std::vector<double> candidate;
};

struct Judgement {
  double gain;   ///< over the faster default, as a fraction; three trials in four showed as much
  double noise;  ///< three trials in four showed no more

  /// Less than this is not worth a rule, and is what the placing of a communicator's memory may do.
  static constexpr double kMinGain = 0.03;

  [[nodiscard]] bool is_win() const { return gain > noise && gain > kMinGain; }
};

Judgement judge(const Contest& contest);

/// Holds a contest for some bytes. With `checks`, it throws if the candidate gives a wrong result.
using Arena = std::function<Contest(std::uint64_t bytes, bool checks)>;
/// Makes a new communicator that takes the candidate at every size.
using OpenArena = std::function<Arena(const Candidate&)>;

/// Variants and block shapes that `kind` can take. The ring's sums have other bits, so it never reduces.
std::vector<Candidate> list_candidates(Kind kind, const TuningKey& key, std::uint32_t threads);

/// `sizes` ascend. The best of many can be a fluke, so it gets a rule only if it wins again, in a new arena.
std::vector<TunedRule> search(Kind kind, std::span<const Candidate> candidates,
                              std::span<const std::uint64_t> sizes, const OpenArena& open);

}  // namespace tutti::perf
