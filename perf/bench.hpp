// Timing and checking one call, on one worker's ranks. All workers do each step together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "job.hpp"
#include "library.hpp"
#include "options.hpp"
#include "results.hpp"
#include "workload.hpp"

namespace tutti::perf {

/// What stays the same through a sweep.
struct Stage {
  const Options& options;
  Worker& worker;
  std::span<const Rank> ranks;
  std::size_t capacity;  ///< of each buffer, in bytes
};

class Bench {
 public:
  Bench(const Stage& stage, const Workload& workload, const harness::Case& call, bool in_place);

  /// The larger of the two buffers.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// One call, waited for.
  void run_once(Library& library);

  /// The libraries take turns, trial by trial, so that a drift in the machine's speed hits all alike.
  std::vector<Measurement> measure(std::span<Library* const> libraries);

 private:
  using Graphs = std::vector<harness::Graph>;

  [[nodiscard]] std::byte* input(const Library& library, std::size_t local) const;
  [[nodiscard]] std::byte* output(const Library& library, std::size_t local) const;

  /// Issues `iterations` groups of `grouped` calls. Each call has another part of the buffers.
  void issue(Library& library, int iterations, int grouped);
  Graphs capture(Library& library, int iterations, int grouped);
  void replay(const Graphs& graphs);
  void wait(Library& library);

  double time(Library& library, const Graphs& graphs);
  /// Of one group, as far as its calls have buffers of their own. What it wrote past the last one counts too.
  std::uint64_t count_wrong(Library& library);

  const Stage& stage_;
  const Options& options_;
  const Workload& workload_;
  harness::Case call_;
  bool in_place_;
  std::vector<harness::Layout> layouts_;
  std::size_t bytes_;
};

}  // namespace tutti::perf
