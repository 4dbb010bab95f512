// Running a function on several threads.
#pragma once

#include <future>
#include <vector>

namespace tutti::test {

/// Runs `body(i)` for i below `count`, each on a thread, and passes on the first exception.
template <class Body>
void in_parallel(int count, Body body) {
  std::vector<std::future<void>> running;
  running.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) running.push_back(std::async(std::launch::async, [&body, i] { body(i); }));
  for (auto& future : running) future.get();
}

}  // namespace tutti::test
