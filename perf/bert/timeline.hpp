// A timeline of a rank's computation. It uses the format and the clock of TUTTI_TRACE, which records the
// communication, so the two can be viewed together.
#pragma once

#include <tutti/backend.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "bert/device/timer.hpp"

namespace tutti::bert {

class Timeline {
 public:
  explicit Timeline(tuttiStream_t stream) : stream_(stream) {}

  /// Later slices belong to the pass of this name.
  void begin_pass(std::string_view name) { pass_ = name; }

  /// Runs `work`, and records a slice that spans what it enqueues.
  void add(std::string_view name, const Work& work);

  /// Waits for the stream.
  void write(const std::string& path) const;

 private:
  /// Returns when the stream passed a point, in microseconds of the host's monotonic clock. The stream must
  /// be idle at the time of the call.
  using Timestamp = std::function<double()>;

  struct Slice {
    std::string pass;
    std::string name;
    Timestamp start;
    Timestamp end;
  };

  [[nodiscard]] Timestamp record_timestamp() const;

  tuttiStream_t stream_;
  std::string pass_;
  std::vector<Slice> slices_;
};

/// `timeline` may be null.
template <class Body>
void record(Timeline* timeline, std::string_view name, const Body& work) {
  timeline != nullptr ? timeline->add(name, work) : work();
}

}  // namespace tutti::bert
