// Graphs, and the timing of work on a stream. backend/hip and backend/host implement them. They act on the
// current device and throw Error.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "backend/runtime.hpp"

namespace tutti::backend {

class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // From now on the graph does what `enqueue` puts on `stream`, none of which runs now. Launches that are
  // queued stay as they were.

  /// May wait for the device.
  void build(Stream stream, const std::function<void()>& enqueue);
  /// Changes only the arguments, which is far faster. False if the graph must be built instead.
  [[nodiscard]] bool update(Stream stream, const std::function<void()>& enqueue);

  void launch(Stream stream) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Times a stretch of a stream, by the clock of whatever runs it.
class Stopwatch {
 public:
  Stopwatch();
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch();

  void start(Stream stream);
  void stop(Stream stream);
  /// In microseconds; nothing until the stream has passed the stop. It never waits.
  [[nodiscard]] std::optional<double> read() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tutti::backend
