// The checks that use devices, through the library as an application does. Each needs a process of its own,
// whose environment it changes. They throw std::runtime_error.
#pragma once

#include <string>
#include <vector>

#include "doctor/limits.hpp"
#include "doctor/report.hpp"

namespace tutti::doctor {

std::vector<Device> list_devices();

/// Whether the library has kernels for it, and whether a graph beats plain launches.
Findings exercise_device(const Device& device, const Limits& limits);

/// A rank on each of `devices`. They may repeat.
struct Route {
  std::string label;
  std::vector<int> devices;
  bool staged = false;
};

/// Each kernel for right results, then latency and bandwidth. The ranks are threads.
Findings exercise_link(const Route& route, const Limits& limits);

/// Two ranks that are processes.
Findings exercise_processes(const Route& route, const Limits& limits);

}  // namespace tutti::doctor
