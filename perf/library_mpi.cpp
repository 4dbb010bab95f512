// MPI's own collectives, for --vs mpi.

#include <stdexcept>

#include "library.hpp"

#if TUTTI_PERF_MPI

#include <mpi.h>

#include <array>
#include <climits>
#include <vector>

namespace tutti::perf {
namespace {

using harness::Pattern;

class MpiLibrary : public Library {
 public:
  explicit MpiLibrary(const Rank& rank) : Library({&rank, 1}), rank_(rank.number) {}

  [[nodiscard]] std::string name() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string version = text.data();
    return version.substr(0, version.find_first_of(",\n"));
  }

  /// MPI has no narrow floats, no averages, and counts that are ints.
  [[nodiscard]] bool supports(const harness::Case& call) const override {
    const bool known = call.type <= ncclFloat64 && call.type != ncclFloat16 && call.op <= ncclMin;
    return call.count * static_cast<std::size_t>(call.ranks) <= INT_MAX && (known || !reduces(call.pattern));
  }

  void prepare(const harness::Case& call, const Workload& /*workload*/) override {
    const std::array<MPI_Datatype, ncclNumTypes> types{MPI_INT8_T,  MPI_UINT8_T,  MPI_INT32_T,  MPI_UINT32_T,
                                                       MPI_INT64_T, MPI_UINT64_T, MPI_UINT16_T, MPI_FLOAT,
                                                       MPI_DOUBLE,  MPI_UINT16_T, MPI_UINT8_T,  MPI_UINT8_T};
    const std::array<MPI_Op, ncclMin + 1> ops{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
    type_ = types.at(call.type);
    op_ = call.op <= ncclMin ? ops.at(call.op) : MPI_OP_NULL;
    MPI_Type_size(type_, &element_bytes_);
  }

  void begin_group() override {}
  void end_group() override {}
  void finish() override {}  // MPI's default error handler ends the job

  void issue(const harness::Case& call, std::size_t /*local*/, const std::byte* in, std::byte* out) override {
    MPI_Comm world = MPI_COMM_WORLD;
    const auto count = static_cast<int>(call.count);
    const std::size_t bytes = call.count * static_cast<std::size_t>(element_bytes_);
    const std::size_t own = bytes * static_cast<std::size_t>(rank_);
    const bool is_root = rank_ == call.root;
    const auto send_buffer = [&](bool in_place) {
      return in_place ? MPI_IN_PLACE : static_cast<const void*>(in);
    };
    switch (call.pattern) {
      case Pattern::kAllReduce:
        MPI_Allreduce(send_buffer(in == out), out, count, type_, op_, world);
        break;
      case Pattern::kAllGather:
        MPI_Allgather(send_buffer(in == out + own), count, type_, out, count, type_, world);
        break;
      case Pattern::kReduceScatter:
        // In place, MPI leaves the result at the start of the buffer and not in the rank's part.
        MPI_Reduce_scatter_block(send_buffer(in + own == out), in + own == out ? out - own : out, count,
                                 type_, op_, world);
        if (in + own == out && own != 0) harness::copy(out, in, bytes, nullptr);
        break;
      case Pattern::kBroadcast:
        if (is_root && in != out) harness::copy(out, in, bytes, nullptr);
        MPI_Bcast(out, count, type_, call.root, world);
        break;
      case Pattern::kReduce:
        MPI_Reduce(send_buffer(is_root && in == out), out, count, type_, op_, call.root, world);
        break;
      case Pattern::kGather:
        MPI_Gather(send_buffer(is_root && in == out + own), count, type_, out, count, type_, call.root,
                   world);
        break;
      case Pattern::kScatter:
        MPI_Scatter(in, count, type_, is_root && in + own == out ? MPI_IN_PLACE : out, count, type_,
                    call.root, world);
        break;
      case Pattern::kAllToAll:
        MPI_Alltoall(send_buffer(in == out), count, type_, out, count, type_, world);
        break;
      case Pattern::kAllToAllv:
        all_to_all_v(harness::uneven_parts(call, rank_), send_buffer(in == out), out);
        break;
      case Pattern::kSendRecv:
        shift(call, in, out);
        break;
    }
  }

 private:
  void all_to_all_v(const harness::Parts& parts, const void* in, std::byte* out) const {
    const std::vector<int> counts(parts.counts.begin(), parts.counts.end());
    const std::vector<int> offsets(parts.offsets.begin(), parts.offsets.end());
    MPI_Alltoallv(in, counts.data(), offsets.data(), type_, out, counts.data(), offsets.data(), type_,
                  MPI_COMM_WORLD);
  }

  void shift(const harness::Case& call, const std::byte* in, std::byte* out) const {
    const auto count = static_cast<int>(call.count);
    const int next = (rank_ + 1) % call.ranks;
    const int previous = (rank_ + call.ranks - 1) % call.ranks;
    if (in == out) {
      MPI_Sendrecv_replace(out, count, type_, next, 0, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
      MPI_Sendrecv(in, count, type_, next, 0, out, count, type_, previous, 0, MPI_COMM_WORLD,
                   MPI_STATUS_IGNORE);
    }
  }

  int rank_;
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
  MPI_Op op_ = MPI_OP_NULL;
  int element_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Library> open_mpi(const Rank& rank) { return std::make_unique<MpiLibrary>(rank); }

}  // namespace tutti::perf

#else

std::unique_ptr<tutti::perf::Library> tutti::perf::open_mpi(const Rank& /*rank*/) {
  throw std::runtime_error("built without MPI");
}

#endif
