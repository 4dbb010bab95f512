// When a rank's computation ran. It is written in the format and by the clock of TUTTI_TRACE, which has the
// communication, so that the two can be laid side by side.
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

  /// A slice for what `work` enqueues.
  void add(std::string_view name, const Work& work);

  /// Waits for the stream.
  void write(const std::string& path) const;

 private:
  /// Once the stream is idle, gives the microseconds of the host's monotonic clock at which it passed a
  /// point.
  using Moment = std::function<double()>;

  struct Slice {
    std::string pass;
    std::string name;
    Moment start;
    Moment end;
  };

  [[nodiscard]] Moment mark() const;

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
