// Shared memory: each rank's window lies in host memory, which every rank maps into its device.

#include "support/affinity.hpp"
#include "support/error.hpp"
#include "support/shared_memory.hpp"
#include "transport.hpp"

namespace tutti::transport {
namespace {

struct SharedWindows : Windows {
  std::vector<Attachment> attached;
  std::vector<backend::Memory> mapped;  ///< released before `attached`
};

Attachment attach_window(const SegmentName& name, int owner) {
  try {
    return attach_segment(name);
  } catch (const Error& error) {
    if (error.code() != ncclRemoteError) throw;
    fail(ncclRemoteError, "rank {} has failed or ended: {}", owner, error.what());
  }
}

}  // namespace

std::unique_ptr<Windows> connect_shm(const Request& request) {
  const Segment own = create_segment(request.window_bytes);
  prefer_node({own.memory.get(), request.window_bytes}, request.node);
  const std::vector<SegmentName> names = request.session.all_gather(own.name);
  auto windows = std::make_unique<SharedWindows>();
  windows->addresses.resize(names.size());
  for (const int rank : request.fellows) {
    std::byte* memory = windows->attached.emplace_back(attach_window(names[rank], rank)).get();
    windows->addresses[rank] =
        windows->mapped.emplace_back(backend::map_host_memory({memory, request.window_bytes})).get();
  }
  return windows;
}

}  // namespace tutti::transport
