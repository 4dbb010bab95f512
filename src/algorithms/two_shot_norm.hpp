// A bulk two-shot all-reduce whose slices are whole rows. The owner of a slice normalises it between summing
// it and passing it on, so each rank normalises 1/P of the rows. The sum is rounded as an all-reduce's is,
// which gives the bits that one and algorithms/layer_norm.hpp would.
//
// Steps, bytes and reuse are those of algorithms/two_shot.hpp. An owner keeps the sum in its own slice of the
// input, which it never sends.
#pragma once

#include <cstdint>

#include "algorithms/layer_norm.hpp"
#include "algorithms/two_shot.hpp"

namespace tutti {

template <Context Ctx>
class TwoShotNorm : public TwoShot<Ctx, BulkWire<Ctx>> {
 public:
  TUTTI_DEVICE TwoShotNorm(Channel<Ctx>& channel, const LayerNorm& norm, float* table)
      : TwoShot<Ctx, BulkWire<Ctx>>(channel), channel_(channel), norm_(norm), table_(table) {}

  TUTTI_DEVICE void combine(std::uint64_t chunk) {
    const std::uint32_t piece = channel_.work.piece;
    const std::uint64_t at = chunk + static_cast<std::uint64_t>(channel_.self.rank) * piece;
    const std::uint32_t bytes = clip(at, piece, norm_.bytes);
    if (bytes == 0) return;
    with_norm_codec<Ctx>(norm_.element, [&](auto codec) TUTTI_INLINE {
      sum(codec, norm_.sum + at, bytes);
      channel_.ctx.barrier();
      normalise(codec, norm_.part(at, bytes));
    });
  }

 private:
  template <class Codec>
  TUTTI_DEVICE void sum(Codec codec, std::byte* own, std::uint32_t bytes) {
    Ctx& ctx = channel_.ctx;
    const Endpoint& self = channel_.self;
    const std::uint32_t arrived =
        self.geometry.bulk_slot(ctx.block(), channel_.round() - 1, Phase::kScatter, 0);
    fold_typed(ctx, self, Math<Codec, Operator::kSum>(codec, {}),
               Fold{.combine = {.sources = {0, self.ranks()}, .own = own, .out = own, .bytes = bytes},
                    .own_index = self.rank,
                    .slots = channel_.window + arrived,
                    .pitch = self.geometry.slots().bulk});
  }

  template <class Codec>
  TUTTI_DEVICE void normalise(Codec /*codec*/, const LayerNorm& rows) {
    using Pack = typename Ctx::Pack;
    Ctx& ctx = channel_.ctx;
    const Endpoint& self = channel_.self;
    const std::uint32_t slot =
        self.geometry.bulk_slot(ctx.block(), channel_.round(), Phase::kGather, self.rank);
    RowNorm<Ctx, Codec, Pack>(ctx, rows, table_).run([&](std::uint64_t at, Pack result) TUTTI_INLINE {
      TUTTI_NO_UNROLL
      for (int step = 1; step < self.ranks(); ++step) {
        ctx.template store<Place::kWindow>(self.windows[self.after(step)] + slot + at, result);
      }
    });
  }

  Channel<Ctx>& channel_;
  const LayerNorm& norm_;
  float* table_;
};

/// The body of the kernel. `table` is shared by the block, and has a place for each lane.
template <Context Ctx>
TUTTI_DEVICE void run_fused_norm(Ctx& ctx, const Endpoint& self, const FusedNorm& fused, float* table) {
  tracing::start(ctx, self);
  Channel<Ctx> channel(ctx, self, fused.work, read_standing(ctx, self));
  if (channel.watch.all_well()) pipeline(TwoShotNorm<Ctx>(channel, fused.norm, table), fused.work.bytes);
  channel.close_heavy();
  tracing::finish(ctx, self);
}

}  // namespace tutti
