// Graph and Stopwatch on HIP and CUDA.

#include "backend/graph.hpp"

#include "backend/hip/calls.hpp"
#include "backend/hip/event.hpp"
#include "backend/hip/vendor.hpp"

namespace tutti::backend {
namespace {

using OwnedGraph = Owned<hipGraph_t, hipGraphDestroy>;

OwnedGraph capture(Stream stream, const std::function<void()>& enqueue) {
  check(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed), "begin a capture");
  hipGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    discard(hipStreamEndCapture(stream, &graph));
    const OwnedGraph unwanted(graph);
    throw;
  }
  check(hipStreamEndCapture(stream, &graph), "capture a graph");
  return OwnedGraph(graph);
}

}  // namespace

struct Graph::State {
  Owned<hipGraphExec_t, hipGraphExecDestroy> executable;
  std::uint64_t updates = 0;
};

Graph::Graph() : state_(std::make_unique<State>()) {}

Graph::~Graph() {
  const RelaxedCaptureMode relaxed;
  state_.reset();
}

void Graph::build(Stream stream, const std::function<void()>& enqueue) {
  const RelaxedCaptureMode relaxed;
  const OwnedGraph captured = capture(stream, enqueue);
  hipGraphExec_t executable = nullptr;
  check(hipGraphInstantiateWithFlags(&executable, captured.get(), 0), "instantiate a graph");
  state_->executable.reset(executable);
  state_->updates = 0;
}

bool Graph::update(Stream stream, const std::function<void()>& enqueue) {
  if (!state_->executable || ++state_->updates > vendor::kMaxGraphUpdates) return false;
  const RelaxedCaptureMode relaxed;
  const hipError_t result = vendor::update_graph(state_->executable.get(), capture(stream, enqueue).get());
  discard(result);
  return result == hipSuccess;
}

void Graph::launch(Stream stream) const {
  check(hipGraphLaunch(state_->executable.get(), stream), "launch a graph");
}

struct Stopwatch::State {
  OwnedEvent start = create_event(0);
  OwnedEvent stop = create_event(0);
};

Stopwatch::Stopwatch() : state_(std::make_shared<State>()) {}
Stopwatch::~Stopwatch() = default;

void Stopwatch::start(Stream stream) {
  const auto lock = lock_submission();  // this may be the stream's first use
  check(hipEventRecord(state_->start.get(), stream), "record an event");
}

void Stopwatch::stop(Stream stream) { check(hipEventRecord(state_->stop.get(), stream), "record an event"); }

std::optional<double> Stopwatch::read() const {
  const RelaxedCaptureMode relaxed;
  float milliseconds = 0;
  const hipError_t result = hipEventElapsedTime(&milliseconds, state_->start.get(), state_->stop.get());
  discard(result);
  return result == hipSuccess ? std::optional(milliseconds * 1000.0) : std::nullopt;
}

}  // namespace tutti::backend
