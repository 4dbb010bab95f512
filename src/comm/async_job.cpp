#include "comm/async_job.hpp"

#include <algorithm>
#include <mutex>
#include <thread>

#include "comm/handles.hpp"
#include "comm/job_status.hpp"

namespace tutti {
namespace {

struct Assignment {
  AsyncJob job;
  std::shared_ptr<Communicator> made;
};

using Queue = std::vector<Assignment>;

std::vector<Queue> assign(std::vector<AsyncJob> jobs, const std::shared_ptr<JobStatus>& task) {
  std::vector<Queue> queues;
  for (AsyncJob& job : jobs) {
    if (job.subject != nullptr) handles::occupy(job.subject, task);
    if (job.reserved != nullptr) handles::occupy(job.reserved, task);
    const auto shared = std::ranges::find_if(queues, [&](const Queue& queue) {
      return job.subject != nullptr && queue.front().job.subject == job.subject;
    });
    (shared != queues.end() ? *shared : queues.emplace_back()).push_back({std::move(job)});
  }
  return queues;
}

/// Returns the first failure, but prefers a fault to its echoes.
std::optional<Error> run_queues(std::vector<Queue>& queues, JobStatus& task) {
  std::mutex mutex;
  std::optional<Error> cause;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!cause || cause->code() == ncclRemoteError) cause = Error::current();
      if (cause->code() != ncclRemoteError) task.request_stop();  // the others may be waiting for this one
    }
  };
  const auto run = [&](Queue& queue) {
    attempt([&] {
      for (Assignment& assignment : queue) assignment.made = assignment.job.run(task.stop_token());
    });
  };

  std::vector<std::jthread> others;
  attempt([&] {
    for (Queue& queue : std::span(queues).subspan(1)) {
      others.emplace_back([&] {
        backend::set_thread_device(queue.front().job.device);
        run(queue);
      });
    }
  });
  run(queues.front());
  others.clear();
  return cause;
}

void carry_out(std::vector<Queue> queues, JobStatus& task) {
  const std::optional<Error> failure = run_queues(queues, task);
  for (Queue& queue : queues) {
    for (auto& [job, made] : queue) {
      if (!failure) handles::fill(job.reserved, std::move(made));
      if (failure && task.blocking()) handles::withdraw(job.reserved);
    }
  }
  queues.clear();  // whoever waits for the task may expect to hold the last reference to its subject
  task.finish(failure);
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
  const auto task = std::make_shared<JobStatus>(std::ranges::any_of(jobs, &AsyncJob::blocking));
  std::vector<Queue> queues = assign(std::move(jobs), task);
  if (task->blocking()) {
    carry_out(std::move(queues), *task);
    if (const std::optional<Error>& failure = task->failure()) throw Error(*failure);
    return ncclSuccess;
  }
  try {
    std::thread([task, queues = std::move(queues)]() mutable {
      backend::set_thread_device(queues.front().front().job.device);
      carry_out(std::move(queues), *task);
    }).detach();
  } catch (...) {
    task->finish(Error::current());
    throw;
  }
  return ncclInProgress;
}

}  // namespace tutti
