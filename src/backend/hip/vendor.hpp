// Where the two GPU runtimes differ in more than spelling.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "backend/hip/hip.hpp"
#include "plan/architecture.hpp"

namespace tutti::backend::vendor {

#if TUTTI_BACKEND_AMD

/// The kernels' launch bound.
inline constexpr std::uint32_t kLanes = architecture_of("gfx").lanes;

inline constexpr const char* kQueueSetting = "GPU_MAX_HW_QUEUES";
inline constexpr bool kIsAmd = true;
inline constexpr const char* kIpcAdvice = " (in a container, look at HSA_ENABLE_IPC_MODE_LEGACY)";

/// Ordinary device memory is cached in L2, which other devices' writes do not update.
inline hipError_t allocate_coherent(void** memory, std::size_t bytes) {
  if (hipExtMallocWithFlags(memory, bytes, hipDeviceMallocUncached) == hipSuccess) return hipSuccess;
  static_cast<void>(hipGetLastError());
  return hipExtMallocWithFlags(memory, bytes, hipDeviceMallocFinegrained);
}

inline hipError_t clock_rate(int* kilohertz, int device) {
  return hipDeviceGetAttribute(kilohertz, hipDeviceAttributeWallClockRate, device);
}

/// Each takes memory for the new arguments, which is freed only with the graph.
inline constexpr std::uint64_t kMostGraphUpdates = 256;

inline hipError_t update_graph(hipGraphExec_t executable, hipGraph_t graph) {
  hipGraphNode_t culprit = nullptr;
  hipGraphExecUpdateResult why{};
  return hipGraphExecUpdate(executable, graph, &culprit, &why);
}

/// For example "gfx90a", without the features that follow a colon.
inline std::string architecture(const hipDeviceProp_t& properties) {
  const std::string name = properties.gcnArchName;
  return name.substr(0, name.find(':'));
}

inline bool describe_allocation(const void* address, std::byte** base, std::size_t* bytes,
                                std::uint64_t* id) {
  void* pointer = const_cast<void*>(address);
  if (hipMemGetAddressRange(reinterpret_cast<void**>(base), bytes, pointer) == hipSuccess &&
      hipPointerGetAttribute(id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, pointer) == hipSuccess) {
    return true;
  }
  static_cast<void>(hipGetLastError());
  return false;
}

#else

inline constexpr std::uint32_t kLanes = architecture_of("sm_").lanes;

inline constexpr const char* kQueueSetting = "CUDA_DEVICE_MAX_CONNECTIONS";
inline constexpr bool kIsAmd = false;
inline constexpr const char* kIpcAdvice = "";

inline hipError_t allocate_coherent(void** memory, std::size_t bytes) { return hipMalloc(memory, bytes); }

inline hipError_t clock_rate(int* kilohertz, int /*device*/) {
  *kilohertz = 1'000'000;  // %globaltimer counts nanoseconds
  return hipSuccess;
}

inline constexpr std::uint64_t kMostGraphUpdates = UINT64_MAX;

inline hipError_t update_graph(hipGraphExec_t executable, hipGraph_t graph) {
  cudaGraphExecUpdateResultInfo why{};
  return cudaGraphExecUpdate(executable, graph, &why);
}

inline std::string architecture(const hipDeviceProp_t& properties) {
  return "sm_" + std::to_string(properties.major * 10 + properties.minor);
}

/// Only the driver's API tells. It is looked up, so that the library loads where there is no driver.
inline bool describe_allocation(const void* address, std::byte** base, std::size_t* bytes,
                                std::uint64_t* id) {
  static const auto get_attributes = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuPointerGetAttributes", &function, 12000, cudaEnableDefault, nullptr);
#else
    cudaGetDriverEntryPoint("cuPointerGetAttributes", &function, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuPointerGetAttributes)>(function);
  }();
  std::array wanted{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                    CU_POINTER_ATTRIBUTE_BUFFER_ID};
  std::array<void*, wanted.size()> answers{static_cast<void*>(base), bytes, id};
  return get_attributes != nullptr &&
         get_attributes(wanted.size(), wanted.data(), answers.data(),
                        reinterpret_cast<CUdeviceptr>(address)) == CUDA_SUCCESS &&
         *base != nullptr;
}

#endif

}  // namespace tutti::backend::vendor
