// A batch's graphs, one for each set of buffers.
//
// New buffers are bound to the graph that has been idle longest, in place. Another graph is built only for
// buffers that come back after that, so addresses that never repeat build nothing.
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
  /// With `builds_once`, it has one graph, and never builds that again.
  GraphCache(std::size_t capacity, bool builds_once)
      : capacity_(builds_once ? 1 : capacity), builds_once_(builds_once) {}

  /// Records `enqueue` if no graph has these buffers. Null if that takes a build that is not allowed.
  const backend::Graph* find(const Buffers& buffers, const std::function<void(backend::Stream)>& enqueue);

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
  std::list<Entry> entries_;                                ///< the latest first
  std::deque<Buffers> displaced_;                           ///< the latest first, and no more than capacity_
  backend::OwnedStream stream_ = backend::create_stream();  ///< the caller's may be one that cannot capture
  std::uint64_t built_ = 0;
  std::uint64_t rebound_ = 0;
};

}  // namespace tutti
