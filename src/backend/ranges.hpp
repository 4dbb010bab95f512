// Named ranges for ROCTX and NVTX profilers.
#pragma once

namespace tutti::backend {

/// Both are null unless ROCTX is loaded or an NVTX profiler is attached. Range looks them up at first use.
struct Profiler {
  int (*push)(const char*) = nullptr;
  int (*pop)() = nullptr;
};
Profiler find_profiler();

class Range {
 public:
  explicit Range(const char* name) {
    if (profiler().push != nullptr) profiler().push(name);
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() {
    if (profiler().push != nullptr) profiler().pop();
  }

  /// Whether a profiler sees ranges, and so whether a name is worth formatting.
  static bool has_profiler() { return profiler().push != nullptr; }

 private:
  static const Profiler& profiler() {
    static const Profiler found = find_profiler();
    return found;
  }
};

}  // namespace tutti::backend
