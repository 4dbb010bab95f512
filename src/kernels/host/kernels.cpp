#include "kernels/host/kernels.hpp"

#include "algorithms/epilogue/bias.hpp"
#include "algorithms/link_test.hpp"
#include "algorithms/p2p/signal.hpp"
#include "kernels/dispatch_fusion.hpp"
#include "kernels/host/context.hpp"

namespace tutti {
namespace {

/// None if it is small, or if it replaces the input, whose lines will have just been read.
std::span<const std::byte> output_to_stream(const Endpoint& self, const Work& work) {
  const auto whole = [&](bool split) { return split ? work.bytes * self.ranks() : work.bytes; };
  const std::size_t bytes = whole(output_is_split(work.kind));
  if (bytes < least_streamed_bytes() || !work.takes(self.rank)) return {};
  const std::span input(work.in, work.gives(self.rank) ? whole(input_is_split(work.kind)) : 0);
  const bool replaces = input.size() >= bytes && lies_in(input, work.out);
  return {work.out, replaces ? 0 : bytes};
}

}  // namespace

void run_kernel(const Endpoint& self, const Work& work, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  // Across hosts, the output is read again and passed on.
  if (surroundings.courier == nullptr) ctx.stream_into(output_to_stream(self, work));
  run_collective(ctx, self, work);
}

void run_kernel(const Endpoint& self, const Fusion& fusion, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_fusion(ctx, self, fusion);
}

void run_kernel(const Endpoint& self, const Transfers& transfers, Surroundings surroundings,
                VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  if (const auto exchange = as_exchange(transfers)) return run_exchange(ctx, self, *exchange);
  ProgressTable table;
  run_transfers(ctx, self, transfers, table);
}

void run_kernel(const Endpoint& self, const Signal& signal, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_signal(ctx, self, signal);
}

void run_kernel(const Endpoint& self, const Bias& bias, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_bias(ctx, self, bias);
}

void run_kernel(const Endpoint& /*self*/, const LinkTest& test, Surroundings surroundings, VectorUnit unit) {
  HostContext ctx(surroundings, unit);
  run_link_test(ctx, test);
}

}  // namespace tutti
