// For the entry points that wait for other ranks on the host.
#pragma once

#include <rccl/rccl.h>

#include <memory>
#include <stop_token>

#include "comm/group.hpp"
#include "comm/handles.hpp"

namespace tutti::api {

/// Runs `work(communicator, stop)` now, or at the end of the open group. On a non-blocking communicator the
/// work runs in the background, unless `must_block` is set.
template <class Work>
ncclResult_t submit_job(ncclComm_t comm, Work work, bool must_block = false) {
  const std::shared_ptr<Communicator> communicator = handles::find(comm);
  const auto run = [communicator, work](const std::stop_token& stop) {
    work(*communicator, stop);
    return nullptr;
  };
  return group::submit({{.comm = comm,
                         .blocking = must_block || communicator->init_args().blocking(),
                         .run = run,
                         .device = communicator->device()}});
}

}  // namespace tutti::api
