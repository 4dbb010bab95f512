// The table behind ncclComm_t. A handle is a number that is never reused, so a stale or invalid handle gives
// an error and not a crash. A call shares ownership of the communicator while it runs, so another thread may
// safely abort the communicator meanwhile.
#pragma once

#include <rccl/rccl.h>

#include <memory>
#include <vector>

#include "comm/communicator.hpp"
#include "comm/job_status.hpp"
#include "support/process.hpp"

namespace tutti::handles {

struct Entry {
  std::shared_ptr<Communicator> communicator;  ///< null until the communicator has been created
  /// Of the latest job that creates or works on the communicator. Null while the creating group is open.
  std::shared_ptr<JobStatus> status;
  std::vector<std::shared_ptr<JobStatus>> earlier_statuses;  ///< of earlier jobs that were still running
  std::uint64_t process = process_identity();

  /// Whether the caller must poll before using the handle.
  [[nodiscard]] bool in_progress() const {
    return !status || ((!status->blocking() || !communicator) && !status->done_within());
  }
  /// True in a forked child, where the communicator's threads are gone and its sockets are the parent's.
  [[nodiscard]] bool is_inherited() const { return process != process_identity(); }
};

/// A handle for a communicator that has yet to be made.
ncclComm_t reserve();

// These do nothing if the handle has been removed meanwhile, except that attach_job() then stops the job.
void fill(ncclComm_t handle, std::shared_ptr<Communicator> communicator);
void attach_job(ncclComm_t handle, const std::shared_ptr<JobStatus>& status);
void withdraw(ncclComm_t handle);

// These throw ncclInvalidArgument for a handle that is not in the table.
Entry inspect(ncclComm_t handle);
Entry remove(ncclComm_t handle);
/// Removes the handle, and stops its communicator and jobs. Dropping the result frees the communicator. The
/// call and the drop together take less than a second; unfinished cleanup continues in the background.
std::shared_ptr<Communicator> abort(ncclComm_t handle);
/// Also throws if the communicator is not ready.
std::shared_ptr<Communicator> find(ncclComm_t handle);

}  // namespace tutti::handles
