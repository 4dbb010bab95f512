// Takes failures from a thread that may outlive the one who is to hear of them.
#pragma once

#include <functional>
#include <mutex>
#include <utility>

#include "support/error.hpp"

namespace tutti {

class ErrorSink {
 public:
  using Handler = std::function<void(const Error&)>;

  /// When this returns, the listener before is no longer called.
  void connect(Handler handler) {
    const std::scoped_lock lock(mutex_);
    handler_ = std::move(handler);
  }

  void raise(const Error& error) {
    const std::scoped_lock lock(mutex_);
    if (handler_) handler_(error);
  }

 private:
  std::mutex mutex_;
  Handler handler_;
};

}  // namespace tutti
