#include "comm/handles.hpp"

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>

#include "backend/background_release.hpp"

namespace tutti::handles {
namespace {

using Clock = std::chrono::steady_clock;

struct Table {
  /// Never destroyed: at exit the GPU runtime may be gone, and other threads may still be in a call.
  static Table& instance() {
    static auto* table = new Table;
    return *table;
  }

  /// Calls `change(entry)` under the lock, so `change` must be quick. False if `handle` has no entry.
  template <class Change>
  bool update(ncclComm_t handle, Change change) {
    const std::scoped_lock lock(mutex);
    const auto found = entries.find(handle);
    if (found == entries.end()) return false;
    change(found->second);
    ++changes;
    return true;
  }

  std::optional<Entry> take(ncclComm_t handle) {
    const std::scoped_lock lock(mutex);
    auto found = entries.extract(handle);
    ++changes;
    return found ? std::optional(std::move(found.mapped())) : std::nullopt;
  }

  std::mutex mutex;
  std::map<ncclComm_t, Entry> entries;
  std::uintptr_t next = 0x70770000;
  std::atomic<std::uint64_t> changes{0};
};

[[noreturn]] void fail_unknown(ncclComm_t handle) {
  if (handle == nullptr) fail(ncclInvalidArgument, "the communicator is NULL");
  fail(ncclInvalidArgument, "the communicator has been destroyed or aborted, or never was one");
}

std::shared_ptr<Communicator> find_ready(ncclComm_t handle) {
  if (inspect(handle).in_progress()) {
    fail(ncclInvalidArgument,
         "the communicator is still in progress; end the group, or poll ncclCommGetAsyncError until it is "
         "done");
  }
  const Entry entry = inspect(handle);  // read again: the job may have filled the entry just before it ended
  if (entry.communicator) return entry.communicator;
  throw Error(entry.status->failure().value_or(Error(ncclInternalError, "the communicator was not made")));
}

}  // namespace

ncclComm_t reserve() {
  Table& table = Table::instance();
  const std::scoped_lock lock(table.mutex);
  auto* handle = std::bit_cast<ncclComm_t>(table.next += alignof(std::max_align_t));
  table.entries.emplace(handle, Entry{});
  return handle;
}

void fill(ncclComm_t handle, std::shared_ptr<Communicator> communicator) {
  Table::instance().update(handle, [&](Entry& entry) { entry.communicator = std::move(communicator); });
}

void attach_job(ncclComm_t handle, const std::shared_ptr<JobStatus>& status) {
  const bool present = Table::instance().update(handle, [&](Entry& entry) {
    if (entry.status && entry.status != status) entry.earlier_statuses.push_back(entry.status);
    std::erase_if(entry.earlier_statuses, [](const auto& earlier) { return earlier->done_within(); });
    entry.status = status;
  });
  if (!present) status->request_stop();
}

void withdraw(ncclComm_t handle) { Table::instance().take(handle); }

Entry inspect(ncclComm_t handle) {
  Table& table = Table::instance();
  const std::scoped_lock lock(table.mutex);
  const auto found = table.entries.find(handle);
  if (found == table.entries.end()) fail_unknown(handle);
  return found->second;
}

Entry remove(ncclComm_t handle) {
  std::optional<Entry> entry = Table::instance().take(handle);
  if (!entry) fail_unknown(handle);
  return std::move(*entry);
}

std::shared_ptr<Communicator> abort(ncclComm_t handle) {
  const Clock::time_point deadline = Clock::now() + background_release::kMaxWait;
  Entry entry = remove(handle);
  if (entry.communicator) entry.communicator->abort();
  if (entry.status) entry.earlier_statuses.push_back(entry.status);
  for (const auto& status : entry.earlier_statuses) status->request_stop();
  for (const auto& status : entry.earlier_statuses) {  // a job that takes longer cleans up after itself
    static_cast<void>(
        status->done_within(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now())));
  }
  Communicator* address = entry.communicator.get();
  if (address == nullptr) return nullptr;
  // Destroying a communicator waits for queued work and for the device. Another communicator may block both.
  return {address, [deadline, owner = std::move(entry.communicator)](Communicator* last) mutable {
            background_release::run(std::move(owner), last->device(), deadline);
          }};
}

std::shared_ptr<Communicator> find(ncclComm_t handle) {
  // Cache each thread's last lookup until the table changes. Ranks that are threads would otherwise contend
  // for the table's lock on every call.
  struct Recent {
    ncclComm_t handle = nullptr;
    std::uint64_t changes = 0;
    std::weak_ptr<Communicator> communicator;
  };
  thread_local Recent recent;

  const std::uint64_t changes = Table::instance().changes;
  if (recent.handle == handle && recent.changes == changes) {
    if (auto communicator = recent.communicator.lock()) return communicator;
  }
  std::shared_ptr<Communicator> communicator = find_ready(handle);
  recent = {handle, changes, communicator};
  return communicator;
}

}  // namespace tutti::handles
