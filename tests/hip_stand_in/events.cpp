// Events. As in HIP, an event remembers the stream of its last hipEventRecord, and later
// calls consult that stream.

#include <chrono>

#include "hip_stand_in/streams.hpp"

namespace tutti::stand_in {
namespace {

Event& event_of(hipEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

/// The first step of hipEventQuery and hipEventSynchronize: checks the stream of the event's last record.
hipError_t consult_stream(const Event& event) {
  const std::scoped_lock lock(streams_mutex());
  if (event.recorded_on == nullptr || event.recorded_on == hipStreamLegacy) return hipSuccess;
  const Stream* stream = find_stream(event.recorded_on);
  if (stream == nullptr)
    crash("an event's query reads the stream on which it was recorded, which has been destroyed");
  if (stream->capture == nullptr) return hipSuccess;
  stream->capture->invalidated = true;
  return failure(hipErrorCapturedEvent);
}

backend::StreamPoint point_of(const Event& event) {
  const std::scoped_lock lock(streams_mutex());
  return event.point;
}

}  // namespace

void place_event(Event& event, Stream& stream) {
  event.milliseconds = std::make_shared<double>();
  stream.queue->push([time = event.milliseconds] {
    *time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
                .count();
  });
  event.point = stream.queue->end();
}

}  // namespace tutti::stand_in

using namespace tutti::stand_in;

hipError_t hipEventCreateWithFlags(hipEvent_t* handle, unsigned /*flags*/) {
  *handle = reinterpret_cast<hipEvent_t>(new Event);
  return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t handle) {
  const std::scoped_lock lock(streams_mutex());
  touch_gpu();
  Event& event = event_of(handle);
  event.destroyed = true;
  if (Stream* stream = find_stream(event.recorded_on)) stream->captured_events.erase(&event);
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t handle, hipStream_t on) {
  const std::scoped_lock lock(streams_mutex());
  Event& event = event_of(handle);
  Stream* stream = find_stream(on);
  if (stream == nullptr) return failure(hipErrorContextIsDestroyed);
  event.recorded_on = on;
  if (stream->capture != nullptr) {
    stream->captured_events.insert(&event);
    if (!stream->latest.empty()) event.nodes = stream->latest;
    return hipSuccess;
  }
  if (stream->gpu != event.gpu) return failure(hipErrorInvalidHandle);
  place_event(event, *stream);
  return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t handle, hipEvent_t awaited, unsigned /*flags*/) {
  const std::scoped_lock lock(streams_mutex());
  const Event& event = event_of(awaited);
  Stream* stream = find_stream(handle);
  if (stream == nullptr) return failure(hipErrorInvalidHandle);
  if (event.recorded_on == hipStreamLegacy) crash("hipStreamWaitEvent takes hipStreamLegacy for a pointer");
  Stream* source = event.recorded_on != nullptr ? find_stream(event.recorded_on) : nullptr;
  if (source != nullptr && source->captured_events.contains(&event_of(awaited))) {
    stream->capture = source->capture;
    if (stream != stream->capture->origin) source->forks.insert(stream);
    stream->depend_on(event.nodes);
    return hipSuccess;
  }
  if (source != nullptr && source->capture != nullptr) return failure(hipErrorStreamCaptureIsolation);
  stream->queue->push([point = event.point] { point.await(); });
  return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t handle) {
  Event& event = event_of(handle);
  if (const hipError_t result = consult_stream(event); result != hipSuccess) return result;
  const std::scoped_lock lock(event.waiting);
  return point_of(event).reached() ? hipSuccess : failure(hipErrorNotReady);
}

hipError_t hipEventSynchronize(hipEvent_t handle) {
  Event& event = event_of(handle);
  if (const hipError_t result = consult_stream(event); result != hipSuccess) return result;
  const std::scoped_lock lock(event.waiting);
  point_of(event).await();
  return hipSuccess;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  const std::scoped_lock lock(streams_mutex());
  const Event& first = event_of(start);
  const Event& last = event_of(stop);
  if (!first.milliseconds || !last.milliseconds || first.gpu != last.gpu)
    return failure(hipErrorInvalidHandle);
  if (!first.point.reached() || !last.point.reached()) return failure(hipErrorNotReady);
  *milliseconds = static_cast<float>(*last.milliseconds - *first.milliseconds);
  return hipSuccess;
}
