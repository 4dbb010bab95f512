// Ring: data moves only from each rank to the next, for links that are not all-to-all.
//
// Steps:  a round of greetings; then, for each chunk, P - 1 hops to reduce and P - 1 to gather.
//         Broadcast and reduce pass each piece once along the chain that starts or ends at the root.
// Bytes:  on the one link, 2(P-1)/P of the buffer for all-reduce, (P-1)/P for all-gather and
//         reduce-scatter, and the whole buffer for broadcast and reduce.
// Reuse:  by credits (device/pipe.hpp). A rank sends at most one piece more than it has received, or
//         heads a chain, so with two slots in a pipe the ring cannot lock.
//
// Partial results travel in the element type: they are rounded at each hop, in the order of the ring.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/portable.hpp"
#include "device/bulk_wire.hpp"
#include "device/pipe.hpp"
#include "support/math.hpp"

namespace tutti {

/// What a rank does with one piece.
struct Hop {
  bool receives = false;
  const std::byte* own = nullptr;  ///< added to what arrives, or taken in its place
  std::byte* out = nullptr;
  bool sends = false;
  std::uint32_t bytes = 0;
};

/// A rank's hops for one chunk.
class RingSchedule {
 public:
  constexpr RingSchedule(const Endpoint& self, const Work& work) : self_(self), work_(work) {}

  [[nodiscard]] constexpr std::uint64_t chunk_bytes() const {
    return std::uint64_t{work_.piece} * (work_.kind == Kind::kAllReduce ? self_.ranks() : 1);
  }

  [[nodiscard]] constexpr int hops() const {
    if (has_root(work_.kind)) return 1;
    return work_.kind == Kind::kAllReduce ? 2 * self_.ranks() - 1 : self_.ranks();
  }

  [[nodiscard]] constexpr Hop hop(std::uint64_t chunk, int index) const {
    if (has_root(work_.kind)) return link_of_chain(chunk);
    // A slice starts just after its owner, is complete when it reaches it, and goes round once more.
    const int ranks = self_.ranks();
    const int step = work_.kind == Kind::kAllGather ? index + ranks - 1 : index;
    const auto owner =
        static_cast<std::uint64_t>(self_.after(step < ranks ? ranks - 1 - step : 2 * ranks - 1 - step));
    const std::uint64_t at = work_.kind == Kind::kAllReduce ? chunk + owner * work_.piece : chunk;
    const std::uint32_t bytes = clip(at, work_.piece, work_.bytes);
    if (bytes == 0) return {};
    const std::uint64_t part = owner * work_.bytes;
    return {.receives = index > 0,
            .own = step < ranks ? work_.in + at + (input_is_split(work_.kind) ? part : 0) : nullptr,
            .out = step >= ranks - 1 ? work_.out + at + (output_is_split(work_.kind) ? part : 0) : nullptr,
            .sends = index < hops() - 1,
            .bytes = bytes};
  }

 private:
  [[nodiscard]] constexpr Hop link_of_chain(std::uint64_t at) const {
    const int head = work_.kind == Kind::kBroadcast ? work_.root : (work_.root + 1) % self_.ranks();
    return {.receives = self_.rank != head,
            .own = work_.gives(self_.rank) ? work_.in + at : nullptr,
            .out = work_.takes(self_.rank) ? work_.out + at : nullptr,
            .sends = self_.after(1) != head,
            .bytes = clip(at, work_.piece, work_.bytes)};
  }

  const Endpoint& self_;
  const Work& work_;
};

/// Makes one hop. `counts` are the ring's pipe counters. False on failure.
template <Context Ctx>
TUTTI_DEVICE bool ring_hop(Channel<Ctx>& channel, const Hop& hop, PipeState& counts) {
  Ctx& ctx = channel.ctx;
  const Endpoint& self = channel.self;
  const int next = self.after(1);
  const int previous = self.after(self.ranks() - 1);
  const auto inbound = PipeStep<Ctx>::ring(ctx, self, previous, counts.received);
  const auto outbound = PipeStep<Ctx>::ring(ctx, self, next, counts.sent);

  tracing::start_waiting(ctx, self);
  if (ctx.lane() == 0) {
    channel.watch.wait([&] {
      std::uint64_t ignored = 0;
      if (hop.receives && !inbound.has_arrived(ignored)) return previous;
      return hop.sends && !outbound.has_room() ? next : kNobody;
    });
    ctx.acquire();  // pairs with the neighbours' release below
  }
  tracing::stop_waiting(ctx, self);
  if (!channel.watch.all_well()) return false;

  // Source 0 is what arrived and source 1 is our own. A result that is complete is only passed on.
  Arithmetic arithmetic = hop.own != nullptr ? channel.work.arithmetic : Arithmetic{};
  if (hop.out == nullptr) arithmetic.divisor = 1;
  const int first = hop.receives ? 0 : 1;
  const int end = hop.own != nullptr ? 2 : 1;
  // No peer writes the bulk slots of the opening round before our next greeting, so they are spare.
  std::byte* spare =
      channel.window +
      self.geometry.bulk_slot(ctx.block(), Ctx::kSerial ? 1 : channel.round() - 1, Phase::kScatter, 0);
  fold_bulk(ctx, self,
            Fold{.combine = {.sources = {first, end - first},
                             .own = hop.own,
                             .out = hop.out,
                             .targets = {next, hop.sends ? 1 : 0},
                             .bytes = hop.bytes},
                 .arithmetic = arithmetic,
                 .weights = {.own = channel.weights(0).own, .others_applied = true},
                 .own_index = 1,
                 .slots = inbound.inbox(),
                 .outputs = self.windows,
                 .target_offset = outbound.outbox()},
            spare);

  ctx.flush();
  if (ctx.lane() == 0) {
    ctx.release();  // pairs with the neighbours' acquire above
    if (hop.sends) outbound.mark(hop.bytes);
    if (hop.receives) inbound.credit();
  }
  counts.sent += hop.sends ? 1 : 0;
  counts.received += hop.receives ? 1 : 0;
  return true;
}

template <Context Ctx>
TUTTI_DEVICE void ring(Channel<Ctx>& channel) {
  Ctx& ctx = channel.ctx;
  PipeState& saved = channel.self.pipe_state(ctx.block(), channel.self.rank);
  PipeState counts = saved;
  if (!BulkWire<Ctx>(channel).exchange()) return;

  const RingSchedule schedule(channel.self, channel.work);
  const std::uint64_t stride = ctx.blocks() * schedule.chunk_bytes();
  TUTTI_NO_UNROLL
  for (std::uint64_t chunk = ctx.block() * schedule.chunk_bytes(); chunk < channel.work.bytes;
       chunk += stride) {
    TUTTI_NO_UNROLL
    for (int index = 0; index < schedule.hops(); ++index) {
      const Hop hop = schedule.hop(chunk, index);
      if (hop.bytes != 0 && !ring_hop(channel, hop, counts)) return;
    }
  }
  if (ctx.lane() == 0) saved = counts;
}

}  // namespace tutti
