#include "support/shared_memory.hpp"

#include <sys/shm.h>
#include <sys/stat.h>

#include "support/error.hpp"

namespace tutti {
namespace {

/// Null on failure.
Attachment attach(int id) {
  void* address = shmat(id, nullptr, 0);
  return Attachment(reinterpret_cast<std::intptr_t>(address) == -1 ? nullptr
                                                                   : static_cast<std::byte*>(address));
}

std::uint64_t ipc_namespace() {
  struct stat status{};
  return stat("/proc/thread-self/ns/ipc", &status) == 0 ? status.st_ino : 0;
}

}  // namespace

void Detach::operator()(std::byte* address) const { shmdt(address); }

Segment create_segment(std::size_t bytes) {
  const int id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | S_IRUSR | S_IWUSR);
  if (id < 0)
    fail_system(fmt::format("make {} bytes of shared memory (see kernel.shmmax and kernel.shmmni)", bytes));
  Attachment memory = attach(id);
  shmctl(id, IPC_RMID, nullptr);
  if (!memory) fail_system("attach shared memory");
  return {{id, ipc_namespace()}, std::move(memory)};
}

Attachment attach_segment(const SegmentName& name) {
  if (name.ipc_namespace != ipc_namespace()) {
    fail(ncclSystemError, "a peer is in another IPC namespace; let the containers share one (--ipc)");
  }
  Attachment memory = attach(static_cast<int>(name.id));
  if (!memory && (errno == EINVAL || errno == EIDRM)) fail(ncclRemoteError, "its shared memory is gone");
  if (!memory) fail_system("attach a peer's shared memory");
  return memory;
}

}  // namespace tutti
