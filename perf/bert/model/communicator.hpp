// A communicator with one rank per worker, on any library with the NCCL API.
#pragma once

#include <exception>

#include "bert/device/queue.hpp"
#include "library.hpp"

namespace tutti::bert {

class Communicator {
 public:
  Communicator(const harness::Api& api, perf::Worker& worker) : api_(api), ranks_(worker.count()) {
    api_.check(api_.comm_init_rank(&comm_, ranks_, perf::share_id(api, worker), worker.index()));
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Aborts during stack unwinding, because peers may never make the calls that this rank's kernels wait for.
  ~Communicator() { (std::uncaught_exceptions() > 0 ? api_.comm_abort : api_.comm_destroy)(comm_); }

  [[nodiscard]] ncclComm_t handle() const { return comm_; }

  /// An in-place all-reduce.
  void sum(std::byte* elements, std::size_t count, const Queue& queue) const {
    if (ranks_ == 1) return;
    const auto type = static_cast<ncclDataType_t>(queue.type);
    api_.check(api_.all_reduce(elements, elements, count, type, ncclSum, comm_, queue.stream));
  }

  /// Throws if queued work has failed.
  void check_health() const {
    ncclResult_t state = ncclSuccess;
    api_.check(api_.comm_get_async_error(comm_, &state));
    api_.check(state);
  }

 private:
  harness::Api api_;
  int ranks_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace tutti::bert
