// The state of the AsyncJobs that one call or group has started, as other threads see it.
#pragma once

#include <chrono>
#include <future>
#include <optional>
#include <stop_token>
#include <utility>

#include "support/error.hpp"

namespace tutti {

class JobStatus {
 public:
  explicit JobStatus(bool blocking) : blocking_(blocking) {}

  /// Whether the caller waits for the jobs, and so gets their result directly.
  [[nodiscard]] bool blocking() const { return blocking_; }

  [[nodiscard]] std::stop_token stop_token() const { return stop_.get_token(); }
  void request_stop() { stop_.request_stop(); }

  void finish(std::optional<Error> failure) { promise_.set_value(std::move(failure)); }
  [[nodiscard]] bool done_within(std::chrono::milliseconds time = {}) const {
    return outcome_.wait_for(time) == std::future_status::ready;
  }
  /// Blocks until finish() has been called.
  [[nodiscard]] const std::optional<Error>& failure() const { return outcome_.get(); }

 private:
  bool blocking_;
  std::stop_source stop_;
  std::promise<std::optional<Error>> promise_;
  std::shared_future<std::optional<Error>> outcome_ = promise_.get_future();
};

}  // namespace tutti
