// Calls that wait for other ranks on the host: init, split, window registration and their like.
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
  ncclComm_t subject = nullptr;  ///< the communicator that it works on, if any
  ncclComm_t* result = nullptr;  ///< where the handle goes, if it makes a communicator
  bool blocking = true;
  /// Returns the communicator that it has made, if any.
  std::function<std::shared_ptr<Communicator>(const std::stop_token&)> run;
  int device = 0;
  ncclComm_t reserved = nullptr;  ///< that handle
};

/// Gives out the handles at once, as NCCL does: a caller may copy one before its group ends.
void reserve_handles(std::span<AsyncJob> jobs);
void withdraw_handles(std::span<const AsyncJob> jobs);

/// Those of one subject run in order, and all others side by side, since they may wait for each other.
/// If one fails, none makes a communicator. If none is blocking, they go on in the background and the
/// result is ncclInProgress.
ncclResult_t run_jobs(std::vector<AsyncJob> jobs);

}  // namespace tutti
