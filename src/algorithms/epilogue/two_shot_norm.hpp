// A bulk two-shot all-reduce whose slices are whole rows. The owner of a slice normalises it between summing
// it and passing it on, so each rank normalises 1/P of the rows. The sum is rounded as an all-reduce's is,
// which gives the bits that one and algorithms/epilogue/layer_norm.hpp would.
//
// Steps, bytes and reuse are those of algorithms/direct/two_shot.hpp. In the common case rows are narrow, and
// the sum stays in registers. Otherwise an owner keeps it in its own slice of the input, which it never
// sends.
#pragma once

#include <array>
#include <cstdint>

#include "algorithms/direct/two_shot.hpp"
#include "algorithms/epilogue/layer_norm.hpp"
#include "device/poison.hpp"

namespace tutti {

/// Its copies leave registers for a RowSeat.
template <NormContext Ctx>
using NormWire = BulkWire<Ctx, kCopyDepth / 2>;

template <NormContext Ctx>
class TwoShotNorm : public TwoShot<Ctx, NormWire<Ctx>> {
 public:
  TUTTI_DEVICE TwoShotNorm(Channel<Ctx>& channel, const LayerNorm& norm)
      : TwoShot<Ctx, NormWire<Ctx>>(channel),
        channel_(channel),
        ctx_(channel.ctx),
        self_(channel.self),
        norm_(norm),
        seat_(ctx_, norm) {}

  /// The rounds are those of two_shot_bulk(), but a lone chunk runs straight through the code. After a GEMM
  /// that code is in no cache, and each jump waits for memory.
  TUTTI_DEVICE void run() {
    this->scatter(this->first);
    if (!this->wire.exchange()) return;
    TUTTI_NO_UNROLL
    for (std::uint64_t chunk = this->first; chunk < norm_.bytes; chunk += this->stride) {
      combine(chunk);
      this->scatter(chunk + this->stride);
      if (!this->wire.exchange()) return;
      this->gather(chunk);
    }
  }

 private:
  using Pack = typename Ctx::Pack;

  TUTTI_DEVICE void combine(std::uint64_t chunk) {
    const std::uint64_t at = chunk + static_cast<std::uint64_t>(self_.rank) * channel_.work.piece;
    const std::uint32_t bytes = clip(at, channel_.work.piece, norm_.bytes);
    if (bytes == 0) return;
    std::byte* const own = norm_.sum + at;
    const Fold fold =
        this->wire.resolve({.sources = {0, self_.ranks()}, .own = own, .out = own, .bytes = bytes});
    const auto pass_on = to_peers();

    with_norm_codec<Ctx>(norm_.element, [&]<class Codec>(Codec codec) TUTTI_INLINE {
      const Math<Codec, Operator::kSum> math(codec, {});
      const RowNorm<Ctx, Codec, Pack, !kCommon<Ctx>> rows(ctx_, norm_.part(at, bytes), seat_);
      if constexpr (kCommon<Ctx>) {
        const auto sum = [&](std::uint64_t offset) TUTTI_INLINE {
          return fold_at<1, Ctx::kRanks>(ctx_, math, fold, static_cast<std::uint32_t>(offset))[0];
        };
        rows.run(sum, pass_on);
      } else {
        fold_typed(ctx_, self_, math, fold);
        ctx_.barrier();
        rows.run(pass_on);
      }
    });
  }

  /// Returns what sends a result to all peers. It looks up the first few now, so as not to wait for that
  /// then.
  [[nodiscard]] TUTTI_DEVICE auto to_peers() const {
    constexpr int kKnown = kCommon<Ctx> ? lesser(Ctx::kRanks - 1, 3) : 1;
    const Ranks peers{self_.rank + 1, self_.ranks() - 1};
    const auto outbox = [this, peers](int i) {
      return this->wire.outbox(Phase::kGather, peers.wrapped(i, self_.ranks()));
    };
    std::array<std::byte*, kKnown> known{};
    for_each_in_batch<kKnown>(peers, [&](int i) { known[i] = outbox(i); });
    return [this, peers, outbox, known](std::uint64_t offset, Pack result) TUTTI_INLINE {
      const auto send = [&](std::byte* to) { ctx_.template store<Place::kWindow>(to + offset, result); };
      for_each_in_batch<kKnown>(peers, [&](int i) { send(known[i]); });
      TUTTI_NO_UNROLL
      for (int i = kKnown; i < peers.count; ++i) send(outbox(i));
    };
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const Endpoint& self_;
  const LayerNorm& norm_;
  const RowSeat<Pack> seat_;  ///< its loads fly during the first round
};

/// The body of the kernel.
template <NormContext Ctx>
TUTTI_DEVICE void run_fused_norm(Ctx& ctx, const Endpoint& self, const FusedNorm& fused) {
  tracing::start(ctx, self);
  Channel<Ctx> channel(ctx, self, fused.work, read_standing(ctx, self));
  if (channel.watch.all_well()) TwoShotNorm<Ctx>(channel, fused.norm).run();
  channel.close_heavy();
  end_launch(ctx, self, channel.watch.all_well(),
             [&]() TUTTI_INLINE { poison_output(ctx, self, fused.work); });
  tracing::finish(ctx, self);
}

}  // namespace tutti
