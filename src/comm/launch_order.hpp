// Keeps a communicator's launches in the order in which they were made, whatever their streams. They
// share sequence numbers and windows, so two must never run at once.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "backend/runtime.hpp"
#include "support/override.hpp"

namespace tutti {

/// Eager launches are ordered among themselves, and so are those of one capture. The application's own graph
/// launches are not seen here: ordering them against other work is its job.
class LaunchOrder {
 public:
  /// `shares_device` is for a rank whose GPU another in this process uses too. They take turns to submit.
  explicit LaunchOrder(bool shares_device) : shares_device_(shares_device) {}

  /// Runs `launch(done)` behind all earlier launches. It puts work on `stream` and then records `done`: by
  /// the next call the caller may have destroyed the stream.
  template <class Launch>
  void in_turn(backend::Stream stream, Launch launch) {
    const std::uint64_t capture = backend::capture_id(stream);
    const bool marks_stride = shares_device_ && capture == 0 && ++launches_ % kStride == 0;
    if (marks_stride) stride_.synchronize();
    const auto turn = take_turn();
    Tail& tail = capture == 0 ? eager_ : *captured_;
    if (tail.stream && tail.capture == capture && !backend::same_queue(*tail.stream, stream)) {
      tail.event.hold(stream);
    }
    launch(tail.event);
    tail.stream = stream;
    tail.capture = capture;
    if (marks_stride) stride_.record(stream);
  }

  /// Runs `enqueue`, which makes a capture of its own, without losing the place in one that is under way.
  template <class Enqueue>
  void aside(const Enqueue& enqueue) {
    const Override fresh(captured_, std::make_unique<Tail>());
    enqueue();
  }

  /// What is put on `later` from now on waits for what is on `earlier` now.
  void link(backend::Stream earlier, backend::Stream later) {
    const auto turn = take_turn();
    link_.record(earlier);
    link_.hold(later);
  }

  [[nodiscard]] bool idle() const { return eager_.event.reached(); }

  /// Waits for all eager launches.
  void drain() const { eager_.event.synchronize(); }

 private:
  /// A launch into a full queue (1023 deep) blocks, and must not do so in its turn. So a rank runs at most
  /// two strides ahead of the device. A launch here may be two there.
  static constexpr std::uint32_t kStride = 128;

  struct Tail {
    backend::Event event;
    std::optional<backend::Stream> stream;
    std::uint64_t capture = 0;
  };

  [[nodiscard]] std::unique_lock<std::timed_mutex> take_turn() const {
    return shares_device_ ? backend::take_turn() : std::unique_lock<std::timed_mutex>{};
  }

  Tail eager_;
  std::unique_ptr<Tail> captured_ = std::make_unique<Tail>();
  backend::Event link_;
  bool shares_device_;
  std::uint32_t launches_ = 0;
  backend::Event stride_;
};

}  // namespace tutti
