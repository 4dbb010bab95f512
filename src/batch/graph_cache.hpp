// A batch's graphs, one for each set of buffers.
//
// New buffers are bound in place to the least recently used graph. Another graph is built only when evicted
// buffers come back, so addresses that never repeat cause no builds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "backend/graph.hpp"

namespace tutti {

using Buffers = std::vector<void*>;

/// Expects the device to be current.
class GraphCache {
 public:
  /// With `builds_once`, the cache holds one graph, which may be rebound but is never rebuilt.
  GraphCache(std::size_t capacity, bool builds_once)
      : capacity_(builds_once ? 1 : capacity), builds_once_(builds_once) {}

  /// The graph for `buffers`. Captures `enqueue` on a miss. Null if `builds_once` forbids the needed build.
  const backend::Graph* get_or_build(const Buffers& buffers,
                                     const std::function<void(backend::Stream)>& enqueue);

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::uint64_t built() const { return built_; }
  [[nodiscard]] std::uint64_t rebound() const { return rebound_; }

 private:
  struct Entry {
    std::optional<Buffers> buffers;  ///< none if recording failed
    backend::Graph graph;
  };

  std::size_t capacity_;
  bool builds_once_;
  std::list<Entry> entries_;     ///< the most recently used first
  std::deque<Buffers> evicted_;  ///< evicted buffers, the latest first; at most capacity_
  /// For capturing, which the caller's stream may not allow.
  backend::OwnedStream stream_ = backend::create_stream();
  std::uint64_t built_ = 0;
  std::uint64_t rebound_ = 0;
};

}  // namespace tutti
