// Calls that wait for other ranks on the host, such as init, split and window registration.
#pragma once

#include <rccl/rccl.h>

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "comm/communicator.hpp"

namespace tutti {

struct AsyncJob {
  ncclComm_t comm = nullptr;     ///< the communicator that the job works on, if any
  ncclComm_t* result = nullptr;  ///< receives the handle, if the job creates a communicator
  bool blocking = true;
  /// Returns the communicator that the job has created, if any.
  std::function<std::shared_ptr<Communicator>(const std::stop_token&)> run;
  int device = 0;
  ncclComm_t reserved = nullptr;  ///< the handle that was stored in *result
};

/// Stores the handles in *result at once, as NCCL does: a caller may copy a handle before its group ends.
void reserve_handles(std::span<AsyncJob> jobs);
void withdraw_handles(std::span<const AsyncJob> jobs);

/// Jobs on the same `comm` run in order. All other jobs run concurrently, since they may wait for each other.
/// If one job fails, no job creates a communicator. If no job is blocking, the jobs continue in the
/// background and the result is ncclInProgress.
ncclResult_t run_jobs(std::vector<AsyncJob> jobs);

}  // namespace tutti
