#include "comm/group.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace tutti::group {
namespace {

struct Pending {
  std::vector<AsyncJob> jobs;
  std::vector<Call> calls;
  std::vector<std::shared_ptr<Communicator>> retired;
  std::optional<Error> error;
};

thread_local int depth = 0;
thread_local Pending pending;

/// Leaves one nesting level. Only the outermost level returns the pending work.
Pending leave() {
  if (depth == 0) fail(ncclInvalidUsage, "this thread has no open group");
  if (--depth > 0) return {};
  Pending group = std::exchange(pending, {});
  const auto creates_communicator = [](const AsyncJob& job) { return job.result != nullptr; };
  if (!group.error && !group.calls.empty() && std::ranges::any_of(group.jobs, creates_communicator)) {
    group.error =
        Error(ncclInvalidUsage, "a group cannot both make communicators and communicate; use two groups");
  }
  if (!group.error) return group;
  withdraw_handles(group.jobs);
  throw Error(*group.error);
}

}  // namespace

void start() { ++depth; }
bool is_open() { return depth > 0; }

ncclResult_t end() {
  Pending group = leave();
  launch_calls(group.calls);
  group.calls.clear();
  if (depth == 0) pending.calls.swap(group.calls);  // the next group reuses the vector's capacity
  return run_jobs(std::move(group.jobs));
}

double simulate() {
  const Pending group = leave();
  withdraw_handles(group.jobs);
  return predict_group_time(group.calls);
}

void discard() {
  depth = 0;
  withdraw_handles(std::exchange(pending, {}).jobs);
}

void refuse_if_open(std::string_view message) {
  if (is_open()) fail(ncclInvalidUsage, "{}", message);
}

void mark_failed(const Error& error) {
  if (depth > 0 && !pending.error) pending.error = error;
}

void retire(std::shared_ptr<Communicator> communicator) {
  if (depth > 0) pending.retired.push_back(std::move(communicator));
}

ncclResult_t submit(std::vector<AsyncJob> jobs) {
  reserve_handles(jobs);
  pending.jobs.insert(pending.jobs.end(), jobs.begin(), jobs.end());
  start();
  try {
    return end();
  } catch (const Error&) {  // end() throws only outside a group, so the caller's variables still exist
    for (const AsyncJob& job : jobs) {
      if (job.result != nullptr) *job.result = nullptr;
    }
    throw;
  }
}

void submit(std::shared_ptr<Communicator> communicator, const Collective& call, backend::Stream stream) {
  if (depth > 0) return pending.calls.push_back({std::move(communicator), stream, call});
  if (communicator->contends_for(stream)) return submit(communicator, std::array<Operation, 1>{call}, stream);
  communicator->throw_if_stopped();  // the common case, which allocates nothing
  communicator->flight_recorder().record(call);
  communicator->launcher().launch(call, stream);
  communicator->throw_if_stopped();
}

void submit(const std::shared_ptr<Communicator>& communicator, std::span<const Operation> operations,
            backend::Stream stream) {
  for (const Operation& operation : operations) pending.calls.push_back({communicator, stream, operation});
  start();
  end();
}

}  // namespace tutti::group
