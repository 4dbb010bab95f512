#include "comm/async_job.hpp"

#include <algorithm>
#include <mutex>
#include <thread>

#include "comm/handles.hpp"
#include "comm/job_status.hpp"

namespace tutti {
namespace {

struct Assignment {
  Chore chore;
  std::shared_ptr<Communicator> made;
};

using Lane = std::vector<Assignment>;

std::vector<Lane> assign(std::vector<Chore> chores, const std::shared_ptr<Task>& task) {
  std::vector<Lane> lanes;
  for (Chore& chore : chores) {
    if (chore.subject != nullptr) handles::occupy(chore.subject, task);
    if (chore.reserved != nullptr) handles::occupy(chore.reserved, task);
    const auto shared = std::ranges::find_if(lanes, [&](const Lane& lane) {
      return chore.subject != nullptr && lane.front().chore.subject == chore.subject;
    });
    (shared != lanes.end() ? *shared : lanes.emplace_back()).push_back({std::move(chore)});
  }
  return lanes;
}

/// Returns the first failure, but prefers a fault to its echoes.
std::optional<Error> run_lanes(std::vector<Lane>& lanes, Task& task) {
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
  const auto run = [&](Lane& lane) {
    attempt([&] {
      for (Assignment& assignment : lane) assignment.made = assignment.chore.run(task.stop_token());
    });
  };

  std::vector<std::jthread> others;
  attempt([&] {
    for (Lane& lane : std::span(lanes).subspan(1)) {
      others.emplace_back([&] {
        backend::set_thread_device(lane.front().chore.device);
        run(lane);
      });
    }
  });
  run(lanes.front());
  others.clear();
  return cause;
}

void carry_out(std::vector<Lane> lanes, Task& task) {
  const std::optional<Error> failure = run_lanes(lanes, task);
  for (Lane& lane : lanes) {
    for (auto& [chore, made] : lane) {
      if (!failure) handles::fill(chore.reserved, std::move(made));
      if (failure && task.blocking()) handles::withdraw(chore.reserved);
    }
  }
  lanes.clear();  // whoever waits for the task may expect to hold the last reference to its subject
  task.finish(failure);
}

}  // namespace

void reserve_handles(std::span<Chore> chores) {
  for (Chore& chore : chores) {
    if (chore.result != nullptr) *chore.result = chore.reserved = handles::reserve();
  }
}

void withdraw_handles(std::span<const Chore> chores) {
  for (const Chore& chore : chores) handles::withdraw(chore.reserved);
}

ncclResult_t run_chores(std::vector<Chore> chores) {
  if (chores.empty()) return ncclSuccess;
  const auto task = std::make_shared<Task>(std::ranges::any_of(chores, &Chore::blocking));
  std::vector<Lane> lanes = assign(std::move(chores), task);
  if (task->blocking()) {
    carry_out(std::move(lanes), *task);
    if (const std::optional<Error>& failure = task->failure()) throw Error(*failure);
    return ncclSuccess;
  }
  try {
    std::thread([task, lanes = std::move(lanes)]() mutable {
      backend::set_thread_device(lanes.front().front().chore.device);
      carry_out(std::move(lanes), *task);
    }).detach();
  } catch (...) {
    task->finish(Error::current());
    throw;
  }
  return ncclInProgress;
}

}  // namespace tutti
