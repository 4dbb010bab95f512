// Passes errors to a handler from a thread that may outlive the handler's owner.
#pragma once

#include <functional>
#include <mutex>
#include <utility>

#include "support/error.hpp"

namespace tutti {

class ErrorSink {
 public:
  using Handler = std::function<void(const Error&)>;

  /// Replaces the handler. Once this returns, the previous handler is never called again.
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
