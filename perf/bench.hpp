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
#include "watchdog.hpp"
#include "workload.hpp"

namespace tutti::perf {

/// State that is constant throughout a sweep.
struct SweepContext {
  const Options& options;
  Worker& worker;
  Watchdog& watchdog;
  std::span<const Rank> ranks;
  std::size_t capacity;  ///< of each buffer, in bytes
};

class Bench {
 public:
  Bench(const SweepContext& context, const Workload& workload, const harness::Case& call, bool in_place);

  /// The size of the larger of the input and the output.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// Issues one call and waits for it.
  void run_once(Library& library);

  /// Interleaves the libraries' trials, so that a drift in machine speed affects all libraries equally.
  std::vector<Measurement> measure(std::span<Library* const> libraries);

 private:
  using Graphs = std::vector<harness::Graph>;

  [[nodiscard]] std::byte* input(const Library& library, std::size_t local) const;
  [[nodiscard]] std::byte* output(const Library& library, std::size_t local) const;

  /// Issues `iterations` groups of `grouped` calls. Successive calls use successive regions of the buffers.
  void issue(Library& library, int iterations, int grouped);
  Graphs capture(Library& library, int iterations, int grouped);
  void replay(const Graphs& graphs);
  void wait(Library& library);

  double time(Library& library, const Graphs& graphs);
  /// Runs one group, limited to the calls whose buffers fit without overlap, and counts the wrong elements on
  /// all ranks. Writes past the last output count as wrong.
  std::uint64_t count_wrong(Library& library);

  const SweepContext& context_;
  const Options& options_;
  const Workload& workload_;
  harness::Case call_;
  bool in_place_;
  std::vector<harness::Layout> layouts_;
  std::size_t bytes_;
};

}  // namespace tutti::perf
