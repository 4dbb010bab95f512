// What the parts of the stand-in share.
#pragma once

#include <hip/hip_runtime_api.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string_view>

#include "hip_stand_in/machine.hpp"

namespace tutti::stand_in {

inline constexpr int kComputeUnits = 2;

/// Prints `what` and aborts, where the real runtime or a real GPU would crash.
[[noreturn]] void crash(std::string_view what);

/// Keeps an error for hipGetLastError.
hipError_t failure(hipError_t error);

// ---- devices.cpp ----

/// The GPU that is current on this thread. touch_gpu() also makes its context.
int current_gpu();
int touch_gpu();
/// A GPU's number in this process.
int ordinal_of(int gpu);
bool is_peer_access_enabled(int gpu, int peer);

// ---- memory.cpp ----

/// An allocation, or a mapping of one.
struct Region {
  std::byte* base = nullptr;
  std::size_t bytes = 0;
  int owner = kHost;
  unsigned flags = 0;    ///< as requested
  bool coherent = true;  ///< as allocated, which may differ from `flags`
  int importer = kHost;  ///< the GPU that has opened its IPC handle
  std::uint32_t id = 0;
  std::shared_ptr<void> storage;
  std::atomic<bool> used_by_peers{false};

  [[nodiscard]] bool holds(const void* address) const {
    return std::less_equal<const void*>{}(base, address) && std::less<const void*>{}(address, base + bytes);
  }
};

/// Null for pageable memory.
std::shared_ptr<Region> find_region(const void* address);

// ---- streams.cpp ----

using Task = std::function<void()>;

/// Queues `task` on the stream, or captures it. The optional event `stop` completes when the task is done.
hipError_t enqueue(hipStream_t stream, Task task, hipEvent_t stop = nullptr);
int gpu_of(hipStream_t stream);
/// Waits for all streams of `gpu`, or of all GPUs if it is kHost.
void wait_for_gpu(int gpu);
/// Precedes a call that may wait for the device. If the mode of an open capture forbids such calls, it
/// invalidates that capture and fails.
hipError_t check_captures();

}  // namespace tutti::stand_in
