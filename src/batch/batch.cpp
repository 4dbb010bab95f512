#include "batch/batch.hpp"

#include <chrono>

namespace tutti {

// Building a graph may wait for the device, where another rank's kernel may be waiting for this rank. So
// ranks that share a GPU and a process only ever use the graph that this constructor builds.
Batch::Batch(Communicator& communicator, Body body, Buffers buffers)
    : body_(std::move(body)),
      buffers_(std::move(buffers)),
      forced_(communicator.init_args().settings.batch_path),
      graphs_(communicator.init_args().settings.batch_cache, communicator.shares_gpu_in_process()) {
  if (forced_ != BatchPath::kPlain && graph(communicator) == nullptr) forced_ = BatchPath::kPlain;
}

const backend::Graph* Batch::graph(Communicator& communicator) {
  try {
    return graphs_.get_or_build(buffers_, [&](backend::Stream stream) {
      communicator.launcher().capture_own_graph([&] { body_(buffers_, stream); });
    });
  } catch (const Error& error) {
    if (error.code() != ncclUnhandledCudaError) throw;
    write_log(LogLevel::kWarn, LogSubsystem::kCollectives,
              fmt::format("a batch goes without a graph: {}", error.what()));
    return nullptr;
  }
}

void Batch::launch_by(BatchPath path, Communicator& communicator, backend::Stream stream) {
  const backend::Graph* recorded = path == BatchPath::kGraph ? graph(communicator) : nullptr;
  if (recorded == nullptr) return body_(buffers_, stream);
  communicator.throw_if_stopped();
  communicator.launcher().launch(*recorded, stream);
  communicator.throw_if_stopped();
}

void Batch::launch(Communicator& communicator, backend::Stream stream) {
  // On a queue that ranks share, each call waits on the host for its own work, which a graph cannot do.
  if (backend::capture_id(stream) != 0 || communicator.contends_for(stream)) return body_(buffers_, stream);

  const std::optional<BatchTrial::Step> step = forced_ ? std::nullopt : BatchTrial::step(launches_++);
  if (!step) return launch_by(path().value_or(BatchPath::kGraph), communicator, stream);
  if (!step->timed) return launch_by(step->path, communicator, stream);

  unread_ = false;
  Timing& timing = timings_.at(*step->timed);
  timing.on_stream.start(stream);
  const auto start = std::chrono::steady_clock::now();
  launch_by(step->path, communicator, stream);
  timing.on_host =
      std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  timing.on_stream.stop(stream);
  unread_ = &timing == &timings_.back();
}

const std::optional<BatchTrial>& Batch::trial() {
  if (!unread_ || !timings_.back().on_stream.read()) return trial_;
  std::array<double, BatchTrial::kTimed> microseconds{};
  std::ranges::transform(timings_, microseconds.begin(), [](const Timing& timing) {
    return std::max(timing.on_host, timing.on_stream.read().value_or(0));
  });
  unread_ = false;
  const BatchTrial& ended = trial_.emplace(microseconds);
  write_log(LogLevel::kInfo, LogSubsystem::kCollectives,
            fmt::format("a batch takes {:.1f} us as a graph and {:.1f} us plain", ended.graph, ended.plain));
  return trial_;
}

std::optional<BatchPath> Batch::path() {
  if (forced_) return forced_;
  const std::optional<BatchTrial>& latest = trial();
  return latest ? std::optional(latest->winner()) : std::nullopt;
}

}  // namespace tutti
