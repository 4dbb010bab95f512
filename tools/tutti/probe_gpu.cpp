// `tutti probe stack` for GPUs: times launches at several stack limits to find the stack cliff.
#include <fmt/core.h>

#include <chrono>
#include <map>
#include <set>
#include <vector>

#include "backend/hip/calls.hpp"
#include "backend/hip/vendor.hpp"
#include "cliff_search.hpp"
#include "commands.hpp"
#include "topology/stack_cliff.hpp"

namespace tutti::command {

const void* indirect_kernel();
const void* switch_kernel();

namespace {

using backend::check;

class StackProbe {
 public:
  /// Microseconds for a launch.
  struct Times {
    double indirect;
    double switched;
  };

  StackProbe() { check(hipMalloc(&value_, sizeof(int)), "allocate device memory"); }
  StackProbe(const StackProbe&) = delete;
  StackProbe& operator=(const StackProbe&) = delete;
  ~StackProbe() { backend::discard(hipFree(value_)); }

  Times at(std::uint32_t limit) {
    if (const auto known = times_.find(limit); known != times_.end()) return known->second;
    check(hipDeviceSetLimit(hipLimitStackSize, limit), fmt::format("set the stack limit to {} bytes", limit));
    return times_[limit] = {time(indirect_kernel()), time(switch_kernel())};
  }

  [[nodiscard]] const std::map<std::uint32_t, Times>& all() const { return times_; }

 private:
  /// The best of five trials, in microseconds per launch. Each trial checks that all its launches ran.
  double time(const void* kernel) {
    constexpr int kLaunches = 100;
    int choice = 0;
    std::array<void*, 2> arguments{static_cast<void*>(&value_), &choice};
    std::chrono::duration<double, std::micro> best = std::chrono::hours(1);
    for (int trial = 0; trial < 5; ++trial) {
      check(hipMemsetAsync(value_, 0, sizeof(int), nullptr), "clear device memory");
      check(hipStreamSynchronize(nullptr), "clear device memory");
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kLaunches; ++i) {
        check(hipLaunchKernel(kernel, dim3(1), dim3(1), arguments.data(), 0, nullptr), "launch a kernel");
      }
      check(hipStreamSynchronize(nullptr), "run a kernel");
      best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);

      int counted = 0;
      check(hipMemcpyAsync(&counted, value_, sizeof counted, hipMemcpyDefault, nullptr), "copy");
      check(hipStreamSynchronize(nullptr), "copy");
      if (counted != kLaunches) fail(ncclInternalError, "{} launches counted {}", kLaunches, counted);
    }
    return best.count() / kLaunches;
  }

  void* value_ = nullptr;
  std::map<std::uint32_t, Times> times_;
};

std::string describe_cliff(std::optional<std::uint32_t> cliff) {
  return cliff ? fmt::format("{} bytes", *cliff) : "none";
}

}  // namespace

int probe_stack(int device) {
  check(hipSetDevice(device), fmt::format("use GPU {}", device));
  hipDeviceProp_t properties{};
  std::array<char, 32> bus_id{};
  std::size_t present = 0;
  check(hipGetDeviceProperties(&properties, device), "read the GPU's properties");
  check(hipDeviceGetPCIBusId(bus_id.data(), static_cast<int>(bus_id.size()), device),
        "read the GPU's bus id");
  check(hipDeviceGetLimit(&present, hipLimitStackSize), "read the stack limit");
  const std::string target = backend::vendor::architecture(properties);
  const std::optional<std::uint32_t> predicted =
      predict_cliff({target, bus_id.data(), static_cast<std::uint32_t>(properties.multiProcessorCount)});

  std::set<std::uint32_t> wanted{128, 256, 512, 1024, 2048, 4096};
  if (predicted >= 128U && predicted < 16384U) wanted.insert({*predicted, *predicted + 1});
  const std::vector limits(wanted.begin(), wanted.end());
  StackProbe probe;
  for (const std::uint32_t limit : limits) probe.at(limit);
  const auto measured = find_cliff(limits, [&](std::uint32_t limit) { return probe.at(limit).indirect; });

  fmt::print("{} ({}), whose stack limit starts at {} bytes. Microseconds for a launch:\n",
             static_cast<const char*>(properties.name), target, present);
  fmt::print("{:>8}{:>15}{:>10}\n", "limit", "indirect call", "switch");
  for (const auto& [limit, times] : probe.all()) {
    fmt::print("{:>8}{:>15.1f}{:>10.1f}\n", limit, times.indirect, times.switched);
  }
  fmt::print("predicted cliff: {}\nmeasured cliff:  {}\n", describe_cliff(predicted),
             describe_cliff(measured));
  if (measured && present > *measured) {
    fmt::print(
        "Kernels with indirect calls launch slowly here. Tutti has none. If your program does, and their "
        "stacks fit, set TUTTI_STACK_LIMIT={}.\n",
        *measured);
  }
  return 0;
}

}  // namespace tutti::command
