// Timing work on a stream.
#pragma once

#include <chrono>
#include <functional>

#include "harness/platform.hpp"

namespace tutti::bert {

/// Enqueues work on a stream.
using Work = std::function<void()>;

/// The wall time to enqueue `work` and drain `stream`, which must be idle on entry.
inline double seconds_of(const Work& work, tuttiStream_t stream) {
  const auto start = std::chrono::steady_clock::now();
  work();
  harness::synchronize(stream);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Work that replays a capture of `work`. GPUs only.
inline Work as_graph(const Work& work, tuttiStream_t stream) {
  harness::begin_capture(stream);
  work();
  return [graph = harness::end_capture(stream)(), stream] { graph(stream); };
}

}  // namespace tutti::bert
