// Whatever touches a device runs in a child process: on a sick machine it may hang or crash.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>

namespace tutti::doctor {

/// A forked process that runs `work`. It ends with this object, or with its parent.
class Child {
 public:
  /// The caller must have neither used a GPU nor started a thread.
  explicit Child(const std::function<nlohmann::json()>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// What `work` has returned. Throws std::runtime_error if it threw, crashed or has taken too long.
  nlohmann::json result(std::chrono::duration<double> patience);

 private:
  /// Its status, unless it is stuck in a driver.
  int reap();

  pid_t process_ = 0;
  int pipe_ = -1;
};

}  // namespace tutti::doctor
