#include "hip_stand_in/context.hpp"

#include <fmt/core.h>

#include <mutex>

namespace tutti::stand_in {
namespace {

std::mutex counts_mutex;
std::map<std::pair<int, int>, std::uint64_t> counts;

}  // namespace

void count_stores(int gpu, int owner, std::uint64_t bytes) {
  const std::scoped_lock lock(counts_mutex);
  counts[{gpu, owner}] += bytes;
}

std::uint64_t bytes_stored(int gpu, int owner) {
  const std::scoped_lock lock(counts_mutex);
  return counts[{gpu, owner}];
}

BlockContext::Mapping& BlockContext::mapping_of(const void* address) {
  for (Mapping& mapping : mappings_) {
    if (mapping.region->holds(address)) return mapping;
  }
  const std::shared_ptr<Region> region = find_region(address);
  if (!region)
    crash(fmt::format("GPU {} accesses {}, which is neither device memory nor pinned", gpu_, address));
  if (region->owner == kHost || region->owner == gpu_) return mappings_.emplace_back(Mapping{region});

  if (region->importer != gpu_ && !is_peer_access_enabled(gpu_, region->owner))
    crash(fmt::format("GPU {} accesses the memory of GPU {} without peer access", gpu_, region->owner));
  region->used_by_peers = true;
  const Link link = machine().link(gpu_, region->owner);
  return mappings_.emplace_back(
      Mapping{region, region->coherent || link.coherent ? link.fault : LinkFault::kHoldsStores});
}

bool BlockContext::stores_at_once(void* to, const void* data, std::size_t bytes, bool is_flag) {
  Mapping& mapping = mapping_of(to);
  mapping.stored += bytes;
  if (mapping.fault == LinkFault::kNone || (mapping.fault == LinkFault::kReordersStores && is_flag))
    return true;
  const auto* first = static_cast<const std::byte*>(data);
  if (mapping.fault != LinkFault::kLosesStores)
    held_.emplace_back(static_cast<std::byte*>(to), std::vector(first, first + bytes));
  return false;
}

}  // namespace tutti::stand_in
