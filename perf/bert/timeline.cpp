#include "bert/timeline.hpp"

#include <fmt/core.h>

#include <fstream>

#include "bert/failure.hpp"

#if !TUTTI_BACKEND_HOST
#include "support/hip.hpp"
#endif

namespace tutti::bert {
namespace {

double microseconds_now() {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace

#if TUTTI_BACKEND_HOST

Timeline::Timestamp Timeline::record_timestamp() const {
  harness::synchronize(stream_);
  return [now = microseconds_now()] { return now; };
}

#else

Timeline::Timestamp Timeline::record_timestamp() const {
  const auto check = [](hipError_t result) {
    if (result != hipSuccess) fail("cannot time the stream: {}", hipGetErrorString(result));
  };
  const auto record_event = [check, stream = stream_] {
    hipEvent_t event = nullptr;
    check(hipEventCreateWithFlags(&event, 0));
    const std::shared_ptr<std::remove_pointer_t<hipEvent_t>> owned(event, hipEventDestroy);
    check(hipEventRecord(event, stream));
    return owned;
  };
  return [check, record_event, recorded = record_event()] {
    const auto present = record_event();
    check(hipEventSynchronize(present.get()));
    const double now = microseconds_now();
    float milliseconds = 0;
    check(hipEventElapsedTime(&milliseconds, recorded.get(), present.get()));
    return now - milliseconds * 1e3;
  };
}

#endif

void Timeline::add(std::string_view name, const Work& work) {
  const Timestamp start = record_timestamp();
  work();
  slices_.push_back({pass_, std::string(name), start, record_timestamp()});
}

void Timeline::write(const std::string& path) const {
  harness::synchronize(stream_);
  std::ofstream file(path);
  file << R"([{"ph":"M","name":"tutti","pid":0,"args":{"format":"tutti-bert-timeline","version":1}})";
  for (const Slice& slice : slices_) {
    const double start = slice.start();
    file << fmt::format(
        ",\n"
        R"({{"ph":"X","name":"{}","cat":"{}","pid":0,"tid":1,"ts":{:.1f},"dur":{:.1f}}})",
        slice.name, slice.pass, start, std::max(slice.end() - start, 0.0));
  }
  if (!(file << "\n]\n" << std::flush)) fail("{}: cannot write it", path);
}

}  // namespace tutti::bert
