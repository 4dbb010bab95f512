// Ends the program if a library hangs. A peer library may have no timeout of its own.
#pragma once

#include <chrono>
#include <cstddef>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "library.hpp"

namespace tutti::perf {

class Watchdog {
 public:
  /// A part of the run that must end in time. It lasts as long as this object.
  class Step {
   public:
    /// A warm-up, trial or check. If it hangs, `library` is aborted.
    Step(Watchdog& watchdog, Library& library, std::size_t bytes);
    /// `description` begins the error message, for example "the init of Tutti".
    Step(Watchdog& watchdog, std::string description, Library* to_abort = nullptr);
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step();

   private:
    friend Watchdog;

    Watchdog& watchdog_;
    std::string description_;
    Library* to_abort_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  /// A Step may last for `limit`, or for any time if that is 0.
  explicit Watchdog(std::chrono::seconds limit);

 private:
  void watch(const std::stop_token& stop);

  std::chrono::seconds limit_;
  std::mutex mutex_;
  const Step* step_ = nullptr;
  std::jthread thread_;  ///< last, so that it ends before the other members do
};

}  // namespace tutti::perf
