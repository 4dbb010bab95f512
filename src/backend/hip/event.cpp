#include "backend/hip/event.hpp"

namespace tutti::backend {

Event::Event() : state_(std::make_unique<State>()) {}
Event::~Event() = default;

void Event::record(Stream stream) { check(state_->record(stream), "record an event"); }
void Event::hold(Stream stream) const { check(state_->hold(stream), "make one stream wait for another"); }

bool Event::reached() const {
  const BesideCapture relaxed;
  const hipError_t result = hipEventQuery(state_->event.get());
  discard(result);
  return result == hipSuccess;
}

void Event::synchronize() const {
  const BesideCapture relaxed;
  check(state_->synchronize(), "wait for queued work");
}

}  // namespace tutti::backend
