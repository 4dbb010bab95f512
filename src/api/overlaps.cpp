// The entry points of tutti/overlap.h for overlaps.

#include <tutti/overlap.h>

#include "api/callback.hpp"
#include "api/norms.hpp"
#include "api/submit_job.hpp"
#include "api/table.hpp"
#include "overlap/overlap.hpp"
#include "support/spans.hpp"

namespace {

using namespace tutti;
using namespace tutti::api;

struct OverlapEntry {
  static constexpr std::string_view kName = "overlap";

  ncclComm_t comm = nullptr;  ///< not owned: an overlap must not keep its communicator alive
  int device = 0;
  std::shared_ptr<Overlap> overlap;
};
using Overlaps = Table<tuttiOverlap, OverlapEntry>;

std::uint32_t checked_limit(std::string_view name, int value, int maximum) {
  if (value < 0 || value > maximum)
    fail(ncclInvalidArgument, "{} is {}, not from 0 to {}", name, value, maximum);
  return static_cast<std::uint32_t>(value);
}

OverlapOptions checked_options(const tuttiOverlapConfig_t& config, const tuttiOverlapArgs_t& args,
                               int ranks) {
  constexpr std::array kKinds{Kind::kAllReduce, Kind::kReduceScatter, Kind::kAllGather};
  const Kind kind = kKinds.at(checked_limit("kind", config.kind, tuttiAllGatherGemm));
  check_matrix(config.rows, config.columns, config.datatype);
  check_flags("flags", config.flags, TUTTI_OVERLAP_TILES | TUTTI_OVERLAP_GRAPHS);
  const std::size_t parts = kind == Kind::kAllReduce ? 1 : static_cast<std::size_t>(ranks);
  if (config.rows == 0 || config.rows % parts != 0)
    fail(ncclInvalidArgument, "rows is {}, not a positive multiple of {}", config.rows, parts);
  const bool tiles = (config.flags & TUTTI_OVERLAP_TILES) != 0;
  if (kind != Kind::kAllReduce && (tiles || args.norm != nullptr))
    fail(ncclInvalidArgument, "tiles and norm are only for tuttiGemmAllReduce");
  return {.shape = {kind, parts, config.rows / parts, config.columns, config.datatype, tiles},
          .chunks = checked_limit("chunks", config.chunks, TUTTI_OVERLAP_MAX_CHUNKS),
          .blocks = checked_limit("blocks", config.blocks, INT_MAX),
          .graphs = (config.flags & TUTTI_OVERLAP_GRAPHS) != 0,
          .has_gemm = args.gemm != nullptr,
          .has_norm = args.norm != nullptr};
}

Operands checked_operands(const tuttiOverlapArgs_t* given, const MatrixShape& shape) {
  const tuttiOverlapArgs_t& args = required(given, "args");
  const std::size_t part = shape.bytes(shape.rows);
  check_buffer("matrix", args.matrix, part);
  if (shape.kind != Kind::kAllReduce) {
    check_buffer("shard", args.shard, part);
    if (buffers_overlap(args.matrix, part * shape.parts, args.shard, part))
      fail(ncclInvalidArgument, "matrix and shard overlap");
  }
  Operands operands{.matrix = static_cast<std::byte*>(args.matrix),
                    .shard = static_cast<std::byte*>(args.shard)};
  if (args.norm != nullptr)
    operands.norm = checked_norm(*args.norm, {args.matrix, shape.rows, shape.columns, shape.type});
  if (args.gemm == nullptr) return operands;
  operands.gemm = [gemm = args.gemm, user = args.user](const tuttiRows_t& rows, backend::Stream stream) {
    call_back("the GEMM", [&] { return gemm(&rows, user, stream); });
  };
  return operands;
}

/// Runs `body(overlap, communicator)`.
template <class Body>
ncclResult_t with_overlap(const char* function, tuttiOverlap_t handle, Body body) {
  return guard(function, [&] {
    const OverlapEntry entry = Overlaps::instance().find(handle);
    group::refuse_if_open(kWhyNoOverlapInGroup);
    const backend::DeviceScope scope(entry.device);
    body(*entry.overlap, *handles::find(entry.comm));
  });
}

double read_overlap_statistic(const Overlap& overlap, tuttiOverlapStat_t stat) {
  const TunedSchedules& tuned = overlap.tuned();
  switch (stat) {
    case tuttiOverlapChunks:
      return static_cast<double>(overlap.chunks());
    case tuttiOverlapBlocks:
      return tuned.for_start.blocks;
    case tuttiOverlapSerialMicroseconds:
      return tuned.serial;
    case tuttiOverlapOverlappedMicroseconds:
      return tuned.overlapped;
  }
  fail(ncclInvalidArgument, "stat is not one of 0 to 3");
}

}  // namespace

ncclResult_t tuttiOverlapCreate(tuttiOverlap_t* overlap, ncclComm_t comm, const tuttiOverlapConfig_t* config,
                                const tuttiOverlapArgs_t* args, tuttiStream_t stream) {
  return guard(__func__, [&] {
    required(overlap, "overlap") = nullptr;
    group::refuse_if_open(kWhyNoOverlapInGroup);
    const auto create = [&](Communicator& communicator, const std::stop_token& stop) {
      const backend::DeviceScope scope(communicator.device());
      const OverlapOptions options =
          checked_options(required(config, "config"), required(args, "args"), communicator.ranks());
      const Operands operands = checked_operands(args, options.shape);
      communicator.check_encoding({.kind = options.shape.kind, .type = options.shape.type});
      if (backend::capture_id(stream) != 0) fail(ncclInvalidUsage, "nothing can be timed in a capture");
      auto made = Overlap::create(communicator, options, operands, stream, stop);
      *overlap = Overlaps::instance().add({comm, communicator.device(), std::move(made)});
    };
    return submit_job(comm, create, true);
  });
}

ncclResult_t tuttiOverlapLaunch(tuttiOverlap_t overlap, const tuttiOverlapArgs_t* args,
                                tuttiStream_t stream) {
  return with_overlap(__func__, overlap, [&](Overlap& found, Communicator& communicator) {
    found.launch(communicator, checked_operands(args, found.options().shape), stream);
  });
}

ncclResult_t tuttiOverlapStart(tuttiOverlap_t overlap, const tuttiOverlapArgs_t* args, tuttiStream_t stream) {
  return with_overlap(__func__, overlap, [&](Overlap& found, Communicator& communicator) {
    found.start(communicator, checked_operands(args, found.options().shape), stream);
  });
}

ncclResult_t tuttiOverlapWait(tuttiOverlap_t overlap, tuttiStream_t stream) {
  return with_overlap(__func__, overlap,
                      [&](Overlap& found, Communicator& communicator) { found.wait(communicator, stream); });
}

ncclResult_t tuttiOverlapGetStat(tuttiOverlap_t overlap, tuttiOverlapStat_t stat, double* value) {
  return guard(
      __func__,
      [&] {
        required(value, "value") = read_overlap_statistic(*Overlaps::instance().find(overlap).overlap, stat);
      },
      CallType::kQuery);
}

ncclResult_t tuttiOverlapDestroy(tuttiOverlap_t overlap) {
  if (overlap == nullptr) return ncclSuccess;
  return guard(__func__, [&] {
    OverlapEntry entry = Overlaps::instance().take(overlap);
    const backend::DeviceScope scope(entry.device);
    entry.overlap.reset();
  });
}
