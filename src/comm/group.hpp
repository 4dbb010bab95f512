// The calling thread's group. Inside a group, calls are deferred; outside one, they start at once.
#pragma once

#include <rccl/rccl.h>

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "comm/async_job.hpp"
#include "comm/group_launch.hpp"

namespace tutti::group {

void start();
bool is_open();
/// Starts the calls and jobs. Returns ncclInProgress if jobs continue in the background, else ncclSuccess.
ncclResult_t end();

/// Ends the group without starting anything, and predicts its time in microseconds.
double simulate();

/// Ends the group, however deeply it is nested, and starts nothing.
void discard();

/// Throws ncclInvalidUsage with `message` if this thread has an open group.
void refuse_if_open(std::string_view message);

/// Makes the open group, if there is one, end with `error` and start nothing.
void mark_failed(const Error& error);

/// Frees a communicator now or, inside a group, at the group's end. By then the group may also have aborted
/// other communicators whose kernels would block the free.
void retire(std::shared_ptr<Communicator> communicator);

// Everything that one call of submit() passes starts together.
ncclResult_t submit(std::vector<AsyncJob> jobs);
void submit(std::shared_ptr<Communicator> communicator, const Collective& call, backend::Stream stream);
void submit(const std::shared_ptr<Communicator>& communicator, std::span<const Operation> operations,
            backend::Stream stream);

}  // namespace tutti::group
