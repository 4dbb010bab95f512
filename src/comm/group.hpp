// The calling thread's group. Inside one, calls are held back; outside, they start at once.
#pragma once

#include <rccl/rccl.h>

#include <memory>
#include <span>
#include <vector>

#include "comm/async_job.hpp"
#include "comm/group_launch.hpp"

namespace tutti::group {

void start();
bool is_open();
/// ncclSuccess or ncclInProgress, as for chores that are submitted outside a group.
ncclResult_t end();

/// Ends the group without starting anything, and predicts its time in microseconds.
double simulate();

/// Ends the group, however deeply it is nested, and starts nothing.
void discard();

/// Makes the open group, if there is one, end with `error` and start nothing.
void poison(const Error& error);

/// Frees a communicator, now or at the end of the open group, when others that hold it up may have been
/// aborted too.
void retire(std::shared_ptr<Communicator> communicator);

// What is submitted in one call starts together.
ncclResult_t submit(std::vector<AsyncJob> jobs);
void submit(std::shared_ptr<Communicator> communicator, const Collective& call, backend::Stream stream);
void submit(const std::shared_ptr<Communicator>& communicator, std::span<const Operation> operations,
            backend::Stream stream);

}  // namespace tutti::group
