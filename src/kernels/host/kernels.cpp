#include "kernels/host/kernels.hpp"

#include "algorithms/link_test.hpp"
#include "algorithms/p2p/signal.hpp"
#include "algorithms/tile_wait.hpp"
#include "kernels/dispatch_fusion.hpp"
#include "kernels/host/context.hpp"

namespace tutti {
namespace {

/// The output to write with non-temporal stores. Empty if the output is small, or if it overwrites the input,
/// whose cache lines will have just been read.
std::span<const std::byte> output_to_stream(const DeviceComm& comm, const Work& work) {
  const auto whole = [&](bool split) { return split ? work.bytes * comm.ranks() : work.bytes; };
  const std::size_t bytes = whole(output_has_part_per_rank(work.kind));
  if (bytes < min_streamed_bytes() || !work.has_output(comm.rank)) return {};
  const std::span input(work.in, work.has_input(comm.rank) ? whole(input_has_part_per_rank(work.kind)) : 0);
  const bool in_place = input.size() >= bytes && lies_in(input, work.out);
  return {work.out, in_place ? 0 : bytes};
}

}  // namespace

void run_kernel(const DeviceComm& comm, const Work& work, HostEnvironment environment, VectorUnit unit) {
  HostContext ctx(environment, unit);
  // Across hosts the output is read again to be forwarded, so it should stay in the cache.
  if (environment.proxy_hooks == nullptr) ctx.stream_into(output_to_stream(comm, work));
  run_collective(ctx, comm, work);
}

void run_kernel(const DeviceComm& comm, const Fusion& fusion, HostEnvironment environment, VectorUnit unit) {
  HostContext ctx(environment, unit);
  if (comm.rank_map.hosts > 1) return run_routed_fusion(ctx, comm, fusion);
  run_fusion(ctx, comm, fusion);
}

void run_kernel(const DeviceComm& comm, const Transfers& transfers, HostEnvironment environment,
                VectorUnit unit) {
  HostContext ctx(environment, unit);
  if (const auto pairs = as_transfer_pairs(transfers, comm.layout.channels()))
    return run_transfer_pairs(ctx, comm, *pairs);
  ProgressTable table;
  run_transfers(ctx, comm, transfers, table);
}

void run_kernel(const DeviceComm& comm, const Signal& signal, HostEnvironment environment, VectorUnit unit) {
  HostContext ctx(environment, unit);
  run_signal(ctx, comm, signal);
}

void run_kernel(const DeviceComm& comm, const TileWait& wait, HostEnvironment /*environment*/,
                VectorUnit unit) {
  HostContext ctx({.oversubscribed = true}, unit);  // the application's thread may need this core
  run_tile_wait(ctx, comm, wait);
}

void run_kernel(const DeviceComm& /*comm*/, const LinkTest& test, HostEnvironment environment,
                VectorUnit unit) {
  HostContext ctx(environment, unit);
  run_link_test(ctx, test);
}

}  // namespace tutti
