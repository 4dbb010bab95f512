// Runs checks in child processes, because on a faulty machine any use of a device may hang or crash.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>

namespace tutti::doctor {

/// A forked process that runs `work`. It is killed when this object is destroyed or the parent dies.
class Child {
 public:
  /// The caller must have neither used a GPU nor started a thread.
  explicit Child(const std::function<nlohmann::json()>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Waits for the result of `work`. Throws std::runtime_error if `work` threw,
  /// crashed or exceeded `timeout`.
  nlohmann::json result(std::chrono::duration<double> timeout);

 private:
  /// Kills the process and returns its wait status, or 0 if it is stuck in a driver.
  int reap();

  pid_t process_ = 0;
  int pipe_ = -1;
};

}  // namespace tutti::doctor
