// Takes failures from a thread that may outlive the one who is to hear of them.
#pragma once

#include <functional>
#include <mutex>
#include <utility>

#include "support/error.hpp"

namespace tutti {

class Alarm {
 public:
  using Listener = std::function<void(const Error&)>;

  /// When this returns, the listener before is no longer called.
  void connect(Listener listener) {
    const std::scoped_lock lock(mutex_);
    listener_ = std::move(listener);
  }

  void raise(const Error& error) {
    const std::scoped_lock lock(mutex_);
    if (listener_) listener_(error);
  }

 private:
  std::mutex mutex_;
  Listener listener_;
};

}  // namespace tutti
