// A sequence that is launched as a graph or part by part, whichever is faster (include/tutti/batch.h).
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

  /// The latest that has been read. It reads one that has ended since.
  const std::optional<BatchTrial>& trial();
  /// Outside trials; nothing until one has been read.
  std::optional<BatchPath> path();
  [[nodiscard]] const GraphCache& graphs() const { return graphs_; }

 private:
  /// A launch holds up the host while it is being made, and the stream while it runs. The longer counts.
  struct Timing {
    double on_host = 0;
    backend::Stopwatch on_stream;
  };

  /// Null if the runtime cannot make one of the body just now.
  const backend::Graph* graph(Communicator& communicator);
  void launch_by(BatchPath path, Communicator& communicator, backend::Stream stream);

  Body body_;
  Buffers buffers_;
  std::optional<BatchPath> forced_;
  GraphCache graphs_;
  std::uint64_t launches_ = 0;
  std::array<Timing, BatchTrial::kTimed> timings_;
  bool unread_ = false;  ///< all of timings_ have been launched, and not all read
  std::optional<BatchTrial> trial_;
};

}  // namespace tutti
