// The shared-memory transport: each rank's staging is in host memory, which every rank maps into its device.

#include "support/affinity.hpp"
#include "support/error.hpp"
#include "support/shared_memory.hpp"
#include "transport.hpp"

namespace tutti::transport {
namespace {

Attachment attach_staging(const SegmentName& name, int owner) {
  try {
    return attach_segment(name);
  } catch (const Error& error) {
    if (error.code() != ncclRemoteError) throw;
    fail(ncclRemoteError, "rank {} has failed or ended: {}", owner, error.what());
  }
}

}  // namespace

Mappings connect_shm(const Request& request, std::size_t bytes, std::optional<int> numa_node) {
  const Segment own = request.ranks.empty() ? Segment{} : create_segment(bytes);
  if (own.memory) prefer_numa_node({own.memory.get(), bytes}, numa_node);
  const std::vector<SegmentName> names = request.session.all_gather(own.name);
  Mappings mappings{.addresses = std::vector<std::byte*>(names.size())};
  for (const int rank : request.ranks) {
    std::byte* memory = mappings.segments.emplace_back(attach_staging(names[rank], rank)).get();
    mappings.addresses[rank] = mappings.memory.emplace_back(backend::map_host_memory({memory, bytes})).get();
  }
  return mappings;
}

}  // namespace tutti::transport
