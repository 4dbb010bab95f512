// Wrappers for editing a graph during its capture, on HIP and CUDA.
#pragma once

#include <cstddef>
#include <span>

#include "support/hip.hpp"

namespace tutti::backend::vendor {

/// `latest` receives the nodes on which the stream's next node would depend.
inline hipError_t get_capture(hipStream_t stream, hipGraph_t* graph,
                              std::span<const hipGraphNode_t>* latest) {
  hipStreamCaptureStatus status{};
  const hipGraphNode_t* nodes = nullptr;
  std::size_t count = 0;
#if TUTTI_BACKEND_AMD
  const hipError_t result = hipStreamGetCaptureInfo_v2(stream, &status, nullptr, graph, &nodes, &count);
#elif CUDART_VERSION >= 13000
  const hipError_t result =
      cudaStreamGetCaptureInfo(stream, &status, nullptr, graph, &nodes, nullptr, &count);
#else
  const hipError_t result = cudaStreamGetCaptureInfo(stream, &status, nullptr, graph, &nodes, &count);
#endif
  *latest = {nodes, count};
  return result;
}

#if TUTTI_BACKEND_AMD

/// Adds the wait node explicitly, because HIP 6 ignores hipEventWaitExternal.
inline hipError_t capture_wait_node(hipStream_t stream, hipEvent_t event) {
  hipGraph_t graph = nullptr;
  std::span<const hipGraphNode_t> latest;
  hipGraphNode_t wait = nullptr;
  hipError_t result = get_capture(stream, &graph, &latest);
  if (result == hipSuccess)
    result = hipGraphAddEventWaitNode(&wait, graph, latest.data(), latest.size(), event);
  return result == hipSuccess
             ? hipStreamUpdateCaptureDependencies(stream, &wait, 1, hipStreamSetCaptureDependencies)
             : result;
}

#else

inline hipError_t capture_wait_node(hipStream_t stream, hipEvent_t event) {
  return cudaStreamWaitEvent(stream, event, cudaEventWaitExternal);
}

#endif

#if TUTTI_BACKEND_AMD || CUDART_VERSION < 13000

inline hipError_t add_edge(hipGraph_t graph, hipGraphNode_t from, hipGraphNode_t to) {
  return hipGraphAddDependencies(graph, &from, &to, 1);
}
inline hipError_t remove_edge(hipGraph_t graph, hipGraphNode_t from, hipGraphNode_t to) {
  return hipGraphRemoveDependencies(graph, &from, &to, 1);
}

#else

inline hipError_t add_edge(hipGraph_t graph, hipGraphNode_t from, hipGraphNode_t to) {
  return hipGraphAddDependencies(graph, &from, &to, nullptr, 1);
}
inline hipError_t remove_edge(hipGraph_t graph, hipGraphNode_t from, hipGraphNode_t to) {
  return hipGraphRemoveDependencies(graph, &from, &to, nullptr, 1);
}

#endif

}  // namespace tutti::backend::vendor
