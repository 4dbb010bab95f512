// A GEMM and its collective, chunk by chunk: the GEMMs on the caller's stream, the collectives on another.
//
// Where the matrix has a part for each rank, a chunk is the same rows of every part. A chunk's rows are
// contiguous in Operands::matrix, so that each chunk needs only an ordinary collective.
#pragma once

#include <tutti/overlap.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "comm/communicator.hpp"
#include "layout/epilogue.hpp"

namespace tutti {

struct MatrixShape {
  Kind kind = Kind::kAllReduce;
  std::size_t parts = 1;  ///< the number of ranks, or 1 for an all-reduce
  std::size_t rows = 0;   ///< in each part
  std::size_t columns = 0;
  ncclDataType_t type = ncclFloat;
  bool gemm_reports_tiles =
      false;  ///< TUTTI_OVERLAP_TILES: one GEMM, which reports each tile that it has stored

  [[nodiscard]] std::size_t bytes(std::size_t count) const {
    return count * columns * kDataTypes.at(type).bytes;
  }
};

struct Operands {
  std::function<void(const tuttiRows_t&, backend::Stream)> gemm;  ///< optional
  std::byte* matrix = nullptr;
  std::byte* shard = nullptr;
  std::optional<Epilogue> norm;
};

/// How the work is chunked and launched. All ranks use the same schedule.
struct OverlapSchedule {
  std::size_t chunk_rows = 0;  ///< of each part
  std::uint32_t blocks = 0;    ///< the limit for a collective; 0 for the serial order, on the caller's stream
  bool norm_in_kernel =
      false;  ///< fuse the LayerNorm where possible; otherwise it runs on the caller's stream

  bool operator==(const OverlapSchedule&) const = default;
};

/// The arguments of one launch of a Pipeline.
struct Pass {
  Communicator& communicator;
  const OverlapSchedule& schedule;
  const Operands& operands;
  backend::Stream stream;
};

/// For one thread at a time. Expects the device to be current.
class Pipeline {
 public:
  /// `side` is the stream for collectives.
  Pipeline(const MatrixShape& shape, std::shared_ptr<const backend::OwnedStream> side);

  /// Runs only the GEMMs. A GEMM that fails here does not stop the communicator.
  void warm_up(const Pass& pass) const;

  /// Enqueues the collectives, and any GEMMs before them.
  void begin(const Pass& pass);
  /// Makes the stream wait for the collectives, and enqueues any GEMMs or LayerNorm after them.
  void end(const Pass& pass);

 private:
  /// A range of rows within a part.
  struct Chunk {
    std::size_t index;
    std::size_t first;
    std::size_t count;
  };

  [[nodiscard]] std::vector<Chunk> chunks(const OverlapSchedule& schedule) const;
  [[nodiscard]] std::byte* address_of(const Pass& pass, Chunk chunk) const;
  [[nodiscard]] static Epilogue norm_of(const Pass& pass, Chunk chunk);
  [[nodiscard]] tuttiRows_t whole(const Pass& pass) const;
  [[nodiscard]] tuttiRows_t own_shard(const Pass& pass) const;
  [[nodiscard]] std::vector<tuttiRows_t> rows_of(const Pass& pass, Chunk chunk) const;
  [[nodiscard]] bool overlaps_gather(const Pass& pass) const;
  [[nodiscard]] backend::Stream collective_stream_for(const Pass& pass) const;

  void launch_collective(const Pass& pass, Chunk chunk);
  void await(const Pass& pass, Chunk chunk) const;

  MatrixShape shape_;
  std::shared_ptr<const backend::OwnedStream> side_;
  backend::Memory stored_;                 ///< tuttiTiles_t::stored, if there are tiles
  std::deque<backend::Event> chunk_done_;  ///< by chunk: recorded after its collective
  bool on_side_stream_ = false;            ///< the latest collectives were launched on side_
};

}  // namespace tutti
