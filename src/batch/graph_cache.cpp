#include "batch/graph_cache.hpp"

#include <algorithm>

namespace tutti {

const backend::Graph* GraphCache::get_or_build(const Buffers& buffers,
                                               const std::function<void(backend::Stream)>& enqueue) {
  auto entry = std::ranges::find_if(entries_, [&](const Entry& one) { return one.buffers == buffers; });
  if (entry == entries_.end()) {
    const bool was_evicted = std::erase(evicted_, buffers) != 0;
    if (entries_.empty() || (was_evicted && entries_.size() < capacity_)) entries_.emplace_back();
    entry = std::prev(entries_.end());
    if (auto old = std::exchange(entry->buffers, std::nullopt)) evicted_.push_front(std::move(*old));
    if (evicted_.size() > capacity_) evicted_.pop_back();

    const auto record = [&] { enqueue(stream_.get()); };
    if (entry->graph.update(stream_.get(), record)) {
      ++rebound_;
    } else {
      if (builds_once_ && built_ != 0) return nullptr;
      entry->graph.build(stream_.get(), record);
      ++built_;
    }
    entry->buffers = buffers;
  }
  entries_.splice(entries_.begin(), entries_, entry);
  return &entry->graph;
}

}  // namespace tutti
