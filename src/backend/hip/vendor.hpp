// The calls in which HIP and CUDA differ by more than the name.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "backend/hip/calls.hpp"
#include "support/hip.hpp"
#include "topology/architecture.hpp"

namespace tutti::backend::vendor {

#if TUTTI_BACKEND_AMD

inline constexpr const char* kQueueSetting = "GPU_MAX_HW_QUEUES";
inline constexpr const char* kIpcAdvice = " (in a container, look at HSA_ENABLE_IPC_MODE_LEGACY)";

/// For example "gfx90a", without the features that follow a colon.
inline std::string architecture(const hipDeviceProp_t& properties) {
  const std::string name = properties.gcnArchName;
  return name.substr(0, name.find(':'));
}

/// Whether hipExtMallocWithFlags honours `flag` on `device`. If not, that call returns ordinary memory
/// and reports no error.
inline bool supports_malloc_flag(unsigned flag, int device) {
  constexpr int kFirstUncachedOnRdna4 = 70'200'000;  // HIP 7.2
  int answer = 0;
  if (flag == hipDeviceMallocFinegrained)
    return hipDeviceGetAttribute(&answer, hipDeviceAttributeFineGrainSupport, device) == hipSuccess &&
           answer != 0;
  hipDeviceProp_t properties{};
  if (flag != hipDeviceMallocUncached || hipGetDeviceProperties(&properties, device) != hipSuccess)
    return false;
  return !architecture(properties).starts_with("gfx120") ||
         (hipRuntimeGetVersion(&answer) == hipSuccess && answer >= kFirstUncachedOnRdna4);
}

/// Why `device` cannot allocate coherent memory, or null if it can.
inline const char* coherent_memory_problem(int device) {
  if (supports_malloc_flag(hipDeviceMallocUncached, device) ||
      supports_malloc_flag(hipDeviceMallocFinegrained, device))
    return nullptr;
  return "its GPU has neither uncached nor fine-grained memory; set HSA_FORCE_FINE_GRAIN_PCIE=1, or use HIP "
         "7.2 "
         "or later";
}

/// Ordinary device memory is cached in L2, which other devices' writes do not update.
inline hipError_t allocate_coherent(void** memory, std::size_t bytes) {
  int device = 0;
  if (const hipError_t result = hipGetDevice(&device); result != hipSuccess) return result;
  const bool uncached = supports_malloc_flag(hipDeviceMallocUncached, device);
  return hipExtMallocWithFlags(memory, bytes,
                               uncached ? hipDeviceMallocUncached : hipDeviceMallocFinegrained);
}

inline bool is_coherent(const void* address) {
  hipPointerAttribute_t found{};
  return succeeded(hipPointerGetAttributes(&found, address)) && found.type == hipMemoryTypeDevice &&
         supports_malloc_flag(found.allocationFlags, found.device);
}

inline bool is_plain_memory_of(int device, const void* address) {
  hipPointerAttribute_t found{};
  return succeeded(hipPointerGetAttributes(&found, address)) && found.type == hipMemoryTypeDevice &&
         found.device == device && found.isManaged == 0;
}

inline hipError_t is_direct_link(bool* direct, int from, int to) {
  constexpr std::uint32_t kXgmi = 4;  // among HSA's link types
  std::uint32_t type = 0;
  std::uint32_t hops = 0;
  const hipError_t result = hipExtGetLinkTypeAndHopCount(from, to, &type, &hops);
  *direct = type == kXgmi;
  return result;
}

/// Rejects a stream of another device, as CUDA does. HIP would run the kernel on the stream's device.
inline hipError_t check_stream(hipStream_t stream) {
  if (stream == nullptr || stream == hipStreamLegacy) return hipSuccess;
  int device = 0;
  if (const hipError_t result = hipGetDevice(&device); result != hipSuccess) return result;
  return hipGetStreamDeviceId(stream) == device ? hipSuccess : hipErrorInvalidHandle;
}

/// HIP 6 has no ids for streams.
inline hipError_t get_stream_id(hipStream_t stream, unsigned long long* id) {
  *id = reinterpret_cast<std::uintptr_t>(stream);
  return hipSuccess;
}

// hipSetDevice creates no context, so it can always restore the caller's device.
inline bool push_context(int /*device*/) { return false; }
inline void pop_context(int /*device*/) {}

inline hipError_t clock_rate(int* kilohertz, int device) {
  return hipDeviceGetAttribute(kilohertz, hipDeviceAttributeWallClockRate, device);
}

/// Each update allocates memory for the new arguments, which is freed only with the graph.
inline constexpr std::uint64_t kMaxGraphUpdates = 256;

inline hipError_t update_graph(hipGraphExec_t executable, hipGraph_t graph) {
  hipGraphNode_t error_node = nullptr;
  hipGraphExecUpdateResult why{};
  return hipGraphExecUpdate(executable, graph, &error_node, &why);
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

inline constexpr const char* kQueueSetting = "CUDA_DEVICE_MAX_CONNECTIONS";
inline constexpr const char* kIpcAdvice = "";

/// Looks up a driver API function at run time, so that the library loads on machines without a driver.
template <class Function>
Function* find_in_driver(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
  return reinterpret_cast<Function*>(function);
}

inline const char* coherent_memory_problem(int /*device*/) { return nullptr; }
inline hipError_t allocate_coherent(void** memory, std::size_t bytes) { return hipMalloc(memory, bytes); }
/// CUDA has one kind of device memory, so no buffer is more coherent than those that the link test used.
inline bool is_coherent(const void* /*address*/) { return false; }

/// Only NVLink carries atomics between GPUs.
inline hipError_t is_direct_link(bool* direct, int from, int to) {
  int atomics = 0;
  const hipError_t result =
      cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, from, to);
  *direct = atomics != 0;
  return result;
}

inline hipError_t check_stream(hipStream_t /*stream*/) { return hipSuccess; }
inline hipError_t get_stream_id(hipStream_t stream, unsigned long long* id) {
  return cudaStreamGetId(stream, id);
}

/// cudaSetDevice creates a context. A thread without a context reports device 0, and restoring that
/// with cudaSetDevice would create one there. For such a thread, pushes the primary context of
/// `device` and returns true.
inline bool push_context(int device) {
  static auto* const get_current = find_in_driver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  static auto* const retain = find_in_driver<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  static auto* const push = find_in_driver<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent");
  CUcontext context = nullptr;
  // cudaInitDevice makes the runtime retain the context too, so that it outlives pop_context().
  return get_current(&context) == CUDA_SUCCESS && context == nullptr &&
         cudaInitDevice(device, 0, 0) == cudaSuccess && retain(&context, device) == CUDA_SUCCESS &&
         push(context) == CUDA_SUCCESS;
}

inline void pop_context(int device) {
  static auto* const pop = find_in_driver<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent");
  static auto* const release =
      find_in_driver<decltype(cuDevicePrimaryCtxRelease)>("cuDevicePrimaryCtxRelease");
  pop(nullptr);
  release(device);
}

inline hipError_t clock_rate(int* kilohertz, int /*device*/) {
  *kilohertz = 1'000'000;  // %globaltimer counts nanoseconds
  return hipSuccess;
}

inline constexpr std::uint64_t kMaxGraphUpdates = UINT64_MAX;

inline hipError_t update_graph(hipGraphExec_t executable, hipGraph_t graph) {
  cudaGraphExecUpdateResultInfo why{};
  return cudaGraphExecUpdate(executable, graph, &why);
}

inline std::string architecture(const hipDeviceProp_t& properties) {
  return "sm_" + std::to_string(properties.major * 10 + properties.minor);
}

inline bool get_pointer_attributes(const void* address, std::array<CUpointer_attribute, 3> wanted,
                                   std::array<void*, 3> answers) {
  static auto* const get_attributes =
      find_in_driver<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
  return get_attributes != nullptr && get_attributes(wanted.size(), wanted.data(), answers.data(),
                                                     reinterpret_cast<CUdeviceptr>(address)) == CUDA_SUCCESS;
}

inline bool describe_allocation(const void* address, std::byte** base, std::size_t* bytes,
                                std::uint64_t* id) {
  constexpr std::array kWanted{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                               CU_POINTER_ATTRIBUTE_BUFFER_ID};
  return get_pointer_attributes(address, kWanted, {static_cast<void*>(base), bytes, id}) && *base != nullptr;
}

inline bool is_plain_memory_of(int device, const void* address) {
  constexpr std::array kWanted{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                               CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
  unsigned type = 0;
  int owner = -1;
  unsigned exportable = 0;
  return get_pointer_attributes(address, kWanted, {&type, &owner, &exportable}) &&
         type == CU_MEMORYTYPE_DEVICE && owner == device && exportable != 0;
}

#endif

}  // namespace tutti::backend::vendor
