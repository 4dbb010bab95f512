// The table behind ncclComm_t. A handle is a number that is never given out twice, so one that is stale
// or made up is an error and not a crash. A call shares ownership while it runs, so another thread may
// abort the communicator meanwhile.
#pragma once

#include <rccl/rccl.h>

#include <memory>
#include <vector>

#include "comm/communicator.hpp"
#include "comm/job_status.hpp"
#include "support/process.hpp"

namespace tutti::handles {

struct Slot {
  std::shared_ptr<Communicator> communicator;  ///< null until it has been made
  std::shared_ptr<JobStatus> task;  ///< the latest to make it or work on it; null while a group is open
  std::vector<std::shared_ptr<JobStatus>> overtaken;  ///< earlier ones that had not finished by then
  std::uint64_t process = process_identity();

  /// Whether the caller must poll before using the handle.
  [[nodiscard]] bool in_progress() const {
    return !task || ((!task->blocking() || !communicator) && !task->done_within());
  }
  /// In a forked child, its threads are gone and its sockets are the parent's.
  [[nodiscard]] bool is_inherited() const { return process != process_identity(); }
};

/// A handle for a communicator that has yet to be made.
ncclComm_t reserve();

// These do nothing if the handle has been removed meanwhile. occupy() then stops the task.
void fill(ncclComm_t handle, std::shared_ptr<Communicator> communicator);
void occupy(ncclComm_t handle, const std::shared_ptr<JobStatus>& task);
void withdraw(ncclComm_t handle);

// These throw ncclInvalidArgument for a handle that is not in the table.
Slot inspect(ncclComm_t handle);
Slot remove(ncclComm_t handle);
/// Removes the handle, and stops its communicator and its tasks. Dropping the result frees the communicator.
/// Together they take less than a second: what is not done by then goes on in the background.
std::shared_ptr<Communicator> abort(ncclComm_t handle);
/// Also throws if the communicator is not ready.
std::shared_ptr<Communicator> find(ncclComm_t handle);

}  // namespace tutti::handles
