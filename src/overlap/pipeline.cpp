#include "overlap/pipeline.hpp"

#include <algorithm>

#include "overlap/norm.hpp"

namespace tutti {
namespace {

/// A failed GEMM stops the communicator. Otherwise peers would wait for ever for the remaining chunks.
void run_gemms(const Pass& pass, std::span<const tuttiRows_t> ranges) {
  if (!pass.operands.gemm) return;
  try {
    for (const tuttiRows_t& rows : ranges) pass.operands.gemm(rows, pass.stream);
  } catch (const Error&) {
    pass.communicator.fail_as_remote_error(
        {ncclInvalidUsage, fmt::format("a GEMM callback failed on rank {}", pass.communicator.rank())});
    throw;
  }
}

}  // namespace

Pipeline::Pipeline(const MatrixShape& shape, std::shared_ptr<const backend::OwnedStream> side)
    : shape_(shape), side_(std::move(side)), chunk_done_(TUTTI_OVERLAP_MAX_CHUNKS) {
  if (shape.gemm_reports_tiles)
    stored_ = backend::allocate_private(chunk_done_.size() * sizeof(std::uint64_t), side_->get());
}

std::vector<Pipeline::Chunk> Pipeline::chunks(const OverlapSchedule& schedule) const {
  std::vector<Chunk> all;
  for (std::size_t first = 0; first < shape_.rows; first += schedule.chunk_rows) {
    all.push_back({all.size(), first, std::min(schedule.chunk_rows, shape_.rows - first)});
  }
  return all;
}

std::byte* Pipeline::address_of(const Pass& pass, Chunk chunk) const {
  return pass.operands.matrix + shape_.bytes(chunk.first * shape_.parts);
}

Epilogue Pipeline::norm_of(const Pass& pass, Chunk chunk) {
  return pass.operands.norm.value_or(Epilogue{}).of_rows(chunk.first, chunk.count);
}

tuttiRows_t Pipeline::whole(const Pass& pass) const {
  return {0, shape_.rows * shape_.parts, pass.operands.matrix};
}

tuttiRows_t Pipeline::own_shard(const Pass& pass) const {
  return {static_cast<std::size_t>(pass.communicator.rank()) * shape_.rows, shape_.rows, pass.operands.shard};
}

/// If true, the rank's own rows need no gathering. Their GEMM runs first, and hides the first chunk's gather.
bool Pipeline::overlaps_gather(const Pass& pass) const {
  return shape_.kind == Kind::kAllGather && pass.schedule.chunk_rows < shape_.rows;
}

std::vector<tuttiRows_t> Pipeline::rows_of(const Pass& pass, Chunk chunk) const {
  if (chunk.count == shape_.rows) return {whole(pass)};
  std::vector<tuttiRows_t> ranges;
  for (std::size_t part = 0; part < shape_.parts; ++part) {
    if (overlaps_gather(pass) && std::cmp_equal(part, pass.communicator.rank())) continue;
    ranges.push_back({part * shape_.rows + chunk.first, chunk.count,
                      address_of(pass, chunk) + shape_.bytes(part * chunk.count)});
  }
  return ranges;
}

backend::Stream Pipeline::collective_stream_for(const Pass& pass) const {
  Communicator& communicator = pass.communicator;
  const bool on_cpu = communicator.peer_table().info(0).device.processor == backend::Processor::kCpu;
  if (on_cpu && backend::capture_id(pass.stream) != 0) return pass.stream;  // host graphs cannot branch
  return pass.schedule.blocks != 0 || communicator.contends_for(pass.stream) ? side_->get() : pass.stream;
}

void Pipeline::warm_up(const Pass& pass) const {
  if (!pass.operands.gemm) return;
  if (shape_.gemm_reports_tiles) return pass.operands.gemm(whole(pass), pass.stream);
  if (overlaps_gather(pass)) pass.operands.gemm(own_shard(pass), pass.stream);
  for (const Chunk chunk : chunks(pass.schedule)) {
    for (const tuttiRows_t& rows : rows_of(pass, chunk)) pass.operands.gemm(rows, pass.stream);
  }
}

void Pipeline::begin(const Pass& pass) {
  Launcher& launcher = pass.communicator.launcher();
  pass.communicator.throw_if_stopped();
  on_side_stream_ = collective_stream_for(pass) != pass.stream;
  const auto fork = [&] {
    if (on_side_stream_) launcher.add_dependency(pass.stream, side_->get());
  };

  const std::vector<Chunk> all = chunks(pass.schedule);
  if (shape_.kind == Kind::kAllGather) {
    fork();
    for (const Chunk chunk : all) launch_collective(pass, chunk);
  } else if (shape_.gemm_reports_tiles && all.size() > 1) {
    auto* stored = reinterpret_cast<std::uint64_t*>(stored_.get());
    tuttiRows_t rows = whole(pass);
    rows.tiles = {reinterpret_cast<unsigned long long*>(stored), pass.schedule.chunk_rows};
    fork();
    run_gemms(pass, {&rows, 1});  // before the waits, in case the two streams share a hardware queue
    for (const Chunk chunk : all) {
      launcher.launch(TileWait{stored + chunk.index, chunk.count * shape_.columns},
                      collective_stream_for(pass));
      launch_collective(pass, chunk);
    }
  } else {
    for (const Chunk chunk : all) {
      run_gemms(pass, rows_of(pass, chunk));
      fork();
      launch_collective(pass, chunk);
    }
  }
}

void Pipeline::end(const Pass& pass) {
  if (overlaps_gather(pass)) run_gemms(pass, std::array{own_shard(pass)});
  for (const Chunk chunk : chunks(pass.schedule)) {
    await(pass, chunk);
    if (shape_.kind == Kind::kAllGather) run_gemms(pass, rows_of(pass, chunk));
    if (pass.operands.norm && !pass.schedule.norm_in_kernel)
      normalise(pass.communicator, norm_of(pass, chunk), pass.stream);
  }
  pass.communicator.throw_if_stopped();
}

void Pipeline::launch_collective(const Pass& pass, Chunk chunk) {
  const auto& [communicator, schedule, operands, stream] = pass;
  const backend::Stream collective_stream = collective_stream_for(pass);
  std::byte* rows = address_of(pass, chunk);
  const std::size_t offset = shape_.bytes(chunk.first);
  const Collective call{.kind = shape_.kind,
                        .in = shape_.kind == Kind::kAllGather ? operands.shard + offset : rows,
                        .out = shape_.kind == Kind::kReduceScatter ? operands.shard + offset : rows,
                        .count = chunk.count * shape_.columns,
                        .type = shape_.type,
                        .max_blocks = schedule.blocks};
  if (schedule.norm_in_kernel) {
    sum_and_normalise(communicator, call, norm_of(pass, chunk), collective_stream);
  } else {
    communicator.flight_recorder().record(call);
    communicator.launcher().launch(call, collective_stream);
  }
  if (on_side_stream_) chunk_done_[chunk.index].record(collective_stream);
}

void Pipeline::await(const Pass& pass, Chunk chunk) const {
  if (!on_side_stream_) return;
  // A wait in a queue that ranks share could block the other rank's kernel, which this collective needs.
  if (pass.communicator.contends_for(pass.stream)) return chunk_done_[chunk.index].synchronize();
  chunk_done_[chunk.index].make_wait(pass.stream);
}

}  // namespace tutti
