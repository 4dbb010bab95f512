// The checks that use devices, through the public API. Each changes the environment, so each needs its own
// process. They throw std::runtime_error.
#pragma once

#include <string>
#include <vector>

#include "doctor/limits.hpp"
#include "doctor/report.hpp"

namespace tutti::doctor {

std::vector<Device> list_devices();

/// Checks that the library has kernels for `device`, and whether a graph beats plain launches.
Findings exercise_device(const Device& device, const Limits& limits);

/// A placement of ranks to test: one on each of `devices`, which may repeat. `staged` disables peer memory.
struct Route {
  std::string label;
  std::vector<int> devices;
  bool staged = false;
};

/// Checks each kernel's results, then measures latency and bandwidth. The ranks are threads.
Findings exercise_link(const Route& route, const Limits& limits);

/// Checks all-reduce between two ranks in separate processes.
Findings exercise_processes(const Route& route, const Limits& limits);

}  // namespace tutti::doctor
