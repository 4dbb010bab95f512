#include "overlap/overlap.hpp"

#include <map>
#include <mutex>
#include <utility>

namespace tutti {
namespace {

/// One side stream per communicator: hardware queues are few, and its collectives run in order anyway. The
/// rank's internal stream will not do, because other threads use it, so it must never join a capture.
std::shared_ptr<const backend::OwnedStream> side_stream_of(const Communicator& communicator) {
  static std::mutex mutex;
  static std::map<std::pair<std::uint64_t, int>, std::weak_ptr<const backend::OwnedStream>> streams;

  const std::scoped_lock lock(mutex);
  std::erase_if(streams, [](const auto& entry) { return entry.second.expired(); });
  auto& known = streams[{communicator.comm_hash(), communicator.rank()}];
  auto stream = known.lock();
  if (!stream) known = stream = std::make_shared<const backend::OwnedStream>(backend::create_stream());
  return stream;
}

}  // namespace

std::shared_ptr<Overlap> Overlap::create(Communicator& communicator, const OverlapOptions& options,
                                         const Operands& operands, backend::Stream stream,
                                         const std::stop_token& stop) {
  communicator.throw_if_stopped();
  bootstrap::Session session = communicator.peer_table().join_exchange("tuttiOverlapCreate", stop);
  try {
    // An allocation may wait for running kernels. After this barrier, none of them waits for a peer's launch.
    session.barrier();
    return std::make_shared<Overlap>(communicator, options, operands, stream, session);
  } catch (const Error& error) {
    session.report_failure(error);
    throw;
  }
}

Overlap::Overlap(Communicator& communicator, const OverlapOptions& options, const Operands& operands,
                 backend::Stream stream, bootstrap::Session& session)
    : options_(options),
      pipeline_(options.shape, side_stream_of(communicator)),
      tuned_(autotune(options, pipeline_, communicator, operands, stream, session)) {
  if (communicator.rank() != 0 || tuned_.serial == 0) return;
  const MatrixShape& shape = options.shape;
  write_log(LogLevel::kInfo, LogSubsystem::kCollectives,
            fmt::format("{} of {} x {} and its GEMM take {:.1f} us in series, and {:.1f} us overlapped on {} "
                        "blocks; chunks: {}",
                        name_of(shape.kind), shape.rows * shape.parts, shape.columns, tuned_.serial,
                        tuned_.overlapped, tuned_.for_start.blocks, chunks()));
}

void Overlap::check_launch(const Operands& operands) const {
  if (started_) fail(ncclInvalidUsage, "the overlap has been started, and not yet waited for");
  if (static_cast<bool>(operands.gemm) != options_.has_gemm ||
      operands.norm.has_value() != options_.has_norm) {
    fail(ncclInvalidArgument, "gemm and norm must be NULL just if they were when the overlap was created");
  }
}

void Overlap::launch(Communicator& communicator, const Operands& operands, backend::Stream stream) {
  check_launch(operands);
  const Pass pass{communicator, tuned_.for_launch, operands, stream};
  pipeline_.begin(pass);
  pipeline_.end(pass);
}

void Overlap::start(Communicator& communicator, Operands operands, backend::Stream stream) {
  check_launch(operands);
  pipeline_.begin({communicator, tuned_.for_start, operands, stream});
  started_ = std::move(operands);
}

void Overlap::wait(Communicator& communicator, backend::Stream stream) {
  const std::optional<Operands> operands = std::exchange(started_, std::nullopt);
  if (!operands) fail(ncclInvalidUsage, "the overlap has not been started");
  pipeline_.end({communicator, tuned_.for_start, *operands, stream});
}

}  // namespace tutti
