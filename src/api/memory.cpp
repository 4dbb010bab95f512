// The entry points that allocate and register buffers.

#include <rccl/rccl.h>

#include <map>
#include <mutex>

#include "api/checks.hpp"
#include "api/guard.hpp"
#include "api/submit_job.hpp"

namespace {

using namespace tutti;
using namespace tutti::api;

/// What ncclMemAlloc has given out. Never destroyed: at exit the GPU runtime may be gone.
struct Allocations {
  static Allocations& instance() {
    static auto* allocations = new Allocations;
    return *allocations;
  }

  std::mutex mutex;
  std::map<void*, backend::Memory> owned;
};

std::span<std::byte> checked_span(void* buffer, std::size_t size) {
  check_buffer("buff", buffer, checked_bytes(size, kDataTypes[ncclUint8]));
  return {static_cast<std::byte*>(buffer), size};
}

void deregister(ncclComm_t comm, const void* handle) {
  auto communicator = handles::inspect(comm).communicator;  // even if a job is running: an abort may follow
  if (!communicator) communicator = handles::find(comm);
  if (handle != nullptr) communicator->registry().remove(serial_of(handle));
  communicator->launcher().finish_deregistrations();
}

}  // namespace

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return guard(__func__, [&] {
    required(ptr, "ptr") = nullptr;
    if (checked_bytes(size, kDataTypes[ncclUint8]) == 0) return;
    backend::Memory memory = backend::allocate_shareable(size);
    Allocations& allocations = Allocations::instance();
    const std::scoped_lock lock(allocations.mutex);
    backend::Memory& slot = allocations.owned[memory.get()];
    // A stale entry at this address means that the application has freed the memory with hipFree.
    // NOLINTNEXTLINE(bugprone-unused-return-value)
    static_cast<void>(slot.release());
    slot = std::move(memory);
    *ptr = slot.get();
  });
}

ncclResult_t ncclMemFree(void* ptr) {
  if (ptr == nullptr) return ncclSuccess;
  return guard(__func__, [&] {
    Allocations& allocations = Allocations::instance();
    std::unique_lock lock(allocations.mutex);
    const auto entry = allocations.owned.extract(ptr);
    lock.unlock();  // freeing waits for the device
    if (!entry) fail(ncclInvalidArgument, "the pointer is not from ncclMemAlloc, or has been freed");
  });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle) {
  return guard(__func__, [&] {
    required(handle, "handle") = nullptr;
    const auto communicator = handles::find(comm);
    const backend::DeviceScope scope(communicator->device());
    *handle = handle_of<void>(communicator->registry().add(
        checked_span(buff, size), communicator->init_args().settings.local_register));
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return guard(__func__, [&] { deregister(comm, handle); });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags) {
  return guard(__func__, [&] {
    required(win, "win") = nullptr;
    check_flags("winFlags", winFlags, NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING);
    const auto work = [win, buffer = checked_span(buff, size)](Communicator& communicator,
                                                               const std::stop_token& stop) {
      bootstrap::Session session = communicator.peer_table().join_exchange("ncclCommWindowRegister", stop);
      const backend::DeviceScope scope(communicator.device());
      *win = handle_of<ncclWindow_vidmem>(communicator.registry().add_window(buffer, session));
    };
    return submit_job(comm, work, true);  // PyTorch treats ncclInProgress as a failure here
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  return guard(__func__, [&] { deregister(comm, win); });
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** outUserPtr) {
  return guard(
      __func__,
      [&] {
        required(outUserPtr, "outUserPtr") = handles::find(comm)->registry().buffer(serial_of(win)).data();
      },
      CallType::kQuery);
}
