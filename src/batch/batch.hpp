// A sequence of calls, launched as a graph or one by one, whichever is faster (include/tutti/batch.h).
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "batch/graph_cache.hpp"
#include "batch/trial.hpp"
#include "comm/communicator.hpp"

namespace tutti {

/// For one thread at a time. Each call expects the communicator's device to be current.
class Batch {
 public:
  using Body = std::function<void(const Buffers&, backend::Stream)>;

  Batch(Communicator& communicator, Body body, Buffers buffers);

  void launch(Communicator& communicator, backend::Stream stream);
  void rebind(void* const* buffers) { std::copy_n(buffers, buffers_.size(), buffers_.begin()); }

  /// The result of the latest finished trial. Reads the timings if a trial has finished since the last call.
  const std::optional<BatchTrial>& trial();
  /// The path for launches outside trials. Empty until a trial has been read, unless the path is forced.
  std::optional<BatchPath> path();
  [[nodiscard]] const GraphCache& graphs() const { return graphs_; }

 private:
  /// A launch costs host time to enqueue and stream time to run. The longer of the two counts.
  struct Timing {
    double on_host = 0;
    backend::Stopwatch on_stream;
  };

  /// The graph for the current buffers. Null if the body cannot be captured into one at present.
  const backend::Graph* graph(Communicator& communicator);
  void launch_by(BatchPath path, Communicator& communicator, backend::Stream stream);

  Body body_;
  Buffers buffers_;
  std::optional<BatchPath> forced_;
  GraphCache graphs_;
  std::uint64_t launches_ = 0;
  std::array<Timing, BatchTrial::kTimed> timings_;
  bool unread_ = false;  ///< all of timings_ have been launched, but not yet read
  std::optional<BatchTrial> trial_;
};

}  // namespace tutti
