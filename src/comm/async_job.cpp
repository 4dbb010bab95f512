#include "comm/async_job.hpp"

#include <algorithm>
#include <mutex>
#include <thread>

#include "comm/handles.hpp"
#include "comm/job_status.hpp"

namespace tutti {
namespace {

struct QueuedJob {
  AsyncJob job;
  std::shared_ptr<Communicator> created;
};

using Queue = std::vector<QueuedJob>;

std::vector<Queue> make_job_queues(std::vector<AsyncJob> jobs, const std::shared_ptr<JobStatus>& status) {
  std::vector<Queue> queues;
  for (AsyncJob& job : jobs) {
    if (job.comm != nullptr) handles::attach_job(job.comm, status);
    if (job.reserved != nullptr) handles::attach_job(job.reserved, status);
    const auto shared = std::ranges::find_if(queues, [&](const Queue& queue) {
      return job.comm != nullptr && queue.front().job.comm == job.comm;
    });
    (shared != queues.end() ? *shared : queues.emplace_back()).push_back({std::move(job)});
  }
  return queues;
}

/// Returns the first failure, but prefers a root cause to the ncclRemoteErrors that follow from it.
std::optional<Error> run_queues(std::vector<Queue>& queues, JobStatus& status) {
  std::mutex mutex;
  std::optional<Error> cause;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!cause || cause->code() == ncclRemoteError) cause = Error::current();
      if (cause->code() != ncclRemoteError) status.request_stop();  // other jobs may wait for this one
    }
  };
  const auto run = [&](Queue& queue) {
    attempt([&] {
      for (QueuedJob& queued : queue) queued.created = queued.job.run(status.stop_token());
    });
  };

  std::vector<std::jthread> threads;
  attempt([&] {
    for (Queue& queue : std::span(queues).subspan(1)) {
      threads.emplace_back([&] {
        backend::set_thread_device(queue.front().job.device);
        run(queue);
      });
    }
  });
  run(queues.front());
  threads.clear();
  return cause;
}

void run_and_publish(std::vector<Queue> queues, JobStatus& status) {
  const std::optional<Error> failure = run_queues(queues, status);
  for (Queue& queue : queues) {
    for (auto& [job, created] : queue) {
      if (!failure) handles::fill(job.reserved, std::move(created));
      if (failure && status.blocking()) handles::withdraw(job.reserved);
    }
  }
  queues
      .clear();  // first: a thread that waits on `status` may expect to hold the last communicator reference
  status.finish(failure);
}

}  // namespace

void reserve_handles(std::span<AsyncJob> jobs) {
  for (AsyncJob& job : jobs) {
    if (job.result != nullptr) *job.result = job.reserved = handles::reserve();
  }
}

void withdraw_handles(std::span<const AsyncJob> jobs) {
  for (const AsyncJob& job : jobs) handles::withdraw(job.reserved);
}

ncclResult_t run_jobs(std::vector<AsyncJob> jobs) {
  if (jobs.empty()) return ncclSuccess;
  const auto status = std::make_shared<JobStatus>(std::ranges::any_of(jobs, &AsyncJob::blocking));
  std::vector<Queue> queues = make_job_queues(std::move(jobs), status);
  if (status->blocking()) {
    run_and_publish(std::move(queues), *status);
    if (const std::optional<Error>& failure = status->failure()) throw Error(*failure);
    return ncclSuccess;
  }
  try {
    std::thread([status, queues = std::move(queues)]() mutable {
      backend::set_thread_device(queues.front().front().job.device);
      run_and_publish(std::move(queues), *status);
    }).detach();
  } catch (...) {
    status->finish(Error::current());
    throw;
  }
  return ncclInProgress;
}

}  // namespace tutti
