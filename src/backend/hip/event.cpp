#include "backend/hip/event.hpp"

#include <algorithm>
#include <utility>

#include "backend/hip/capture.hpp"

namespace tutti::backend {

#if TUTTI_BACKEND_AMD
namespace {

std::vector<hipGraphNode_t> dependents_of(hipGraphNode_t node) {
  std::size_t count = 0;
  check(hipGraphNodeGetDependentNodes(node, nullptr, &count), "read a graph");
  std::vector<hipGraphNode_t> nodes(count);
  if (count != 0) check(hipGraphNodeGetDependentNodes(node, nodes.data(), &count), "read a graph");
  return nodes;
}

}  // namespace
#endif

Event::Event() : state_(std::make_unique<State>()) {}
Event::~Event() = default;

void Event::record(Stream stream) { check(state_->record(stream), "record an event"); }
void Event::make_wait(Stream stream) const {
  check(state_->make_wait(stream), "make one stream wait for another");
}

void Event::synchronize() const {
  const RelaxedCaptureMode relaxed;
  check(state_->synchronize(), "wait for queued work");
}

ReplayOrder::ReplayOrder(Event& event, Stream stream) : event_(event) {
  check(vendor::capture_wait_node(stream, event.state().event.get()), "order a graph after other work");
}

/// The whole graph has one event record node. On NVIDIA that node is a leaf, so it delays nothing. HIP
/// launches a graph with a branch one node at a time, so on AMD the record node stays in the stream's chain.
void ReplayOrder::extend(Stream stream) {
  constexpr std::string_view kAction = "order other work after a graph";
  hipGraph_t graph = nullptr;
  std::span<const hipGraphNode_t> latest;
  check(vendor::get_capture(stream, &graph, &latest), kAction);
  const std::vector<void*> earlier = std::exchange(recorded_after_, {latest.begin(), latest.end()});
  auto* record = static_cast<hipGraphNode_t>(record_);
  if (record == nullptr)
    check(hipGraphAddEventRecordNode(&record, graph, nullptr, 0, event_.state().event.get()), kAction);
  record_ = record;

  for (void* node : earlier)
    check(vendor::remove_edge(graph, static_cast<hipGraphNode_t>(node), record), kAction);
#if TUTTI_BACKEND_AMD
  for (hipGraphNode_t next : dependents_of(record)) {
    check(vendor::remove_edge(graph, record, next), kAction);
    for (void* node : earlier) {
      auto* before = static_cast<hipGraphNode_t>(node);
      if (std::ranges::count(dependents_of(before), next) == 0)
        check(vendor::add_edge(graph, before, next), kAction);
    }
  }
  check(hipStreamUpdateCaptureDependencies(stream, &record, 1, hipStreamSetCaptureDependencies), kAction);
#endif
  for (void* node : recorded_after_)
    check(vendor::add_edge(graph, static_cast<hipGraphNode_t>(node), record), kAction);
}

}  // namespace tutti::backend
