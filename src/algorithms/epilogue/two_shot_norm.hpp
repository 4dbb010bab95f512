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

/// Its copies leave registers for a RowPosition.
template <NormContext Ctx>
using NormProtocol = SimpleProtocol<Ctx, kCopyDepth / 2>;

template <NormContext Ctx>
class TwoShotNorm : public TwoShot<Ctx, NormProtocol<Ctx>> {
 public:
  TUTTI_DEVICE TwoShotNorm(Channel<Ctx>& channel, const LayerNorm& norm)
      : TwoShot<Ctx, NormProtocol<Ctx>>(channel),
        channel_(channel),
        ctx_(channel.ctx),
        comm_(channel.comm),
        norm_(norm),
        position_(ctx_, norm) {}

  /// The rounds are those of two_shot_simple(), but a lone chunk runs straight through the code. After a GEMM
  /// that code is in no cache, and each jump waits for memory.
  TUTTI_DEVICE void run() {
    this->scatter(this->first);
    if (!this->protocol.exchange()) return;
    TUTTI_NO_UNROLL
    for (std::uint64_t chunk = this->first; chunk < norm_.bytes; chunk += this->stride) {
      reduce(chunk);
      this->scatter(chunk + this->stride);
      if (!this->protocol.exchange()) return;
      this->gather(chunk);
    }
  }

 private:
  using Pack = typename Ctx::Pack;

  TUTTI_DEVICE void reduce(std::uint64_t chunk) {
    const std::uint64_t at = chunk + static_cast<std::uint64_t>(comm_.rank) * channel_.work.piece;
    const std::uint32_t bytes = clip(at, channel_.work.piece, norm_.bytes);
    if (bytes == 0) return;
    std::byte* const own = norm_.sum + at;
    const ReduceCopyArgs args =
        this->protocol.resolve({.sources = {0, comm_.ranks()}, .own = own, .out = own, .bytes = bytes});
    const auto pass_on = to_peers();

    with_norm_codec<Ctx>(norm_.element, [&]<class Codec>(Codec codec) TUTTI_INLINE {
      const Math<Codec, Operator::kSum> math(codec, {});
      const RowNorm<Ctx, Codec, Pack, !kSpecialized<Ctx>> rows(ctx_, norm_.part(at, bytes), position_);
      if constexpr (kSpecialized<Ctx>) {
        const auto sum = [&](std::uint64_t offset) TUTTI_INLINE {
          return reduce_at<1, Ctx::kRanks>(ctx_, math, args, static_cast<std::uint32_t>(offset))[0];
        };
        rows.run(sum, pass_on);
      } else {
        reduce_copy_typed(ctx_, comm_, math, args);
        ctx_.barrier();
        rows.run(pass_on);
      }
    });
  }

  /// Returns what sends a result to all peers. It looks up the first few now, so as not to wait for that
  /// then.
  [[nodiscard]] TUTTI_DEVICE auto to_peers() const {
    constexpr int kKnown = kSpecialized<Ctx> ? min_of(Ctx::kRanks - 1, 3) : 1;
    const Ranks peers{comm_.rank + 1, comm_.ranks() - 1};
    const auto outbox = [this, peers](int i) {
      return this->protocol.outbox(Phase::kGather, peers.wrapped(i, comm_.ranks()));
    };
    std::array<std::byte*, kKnown> known{};
    for_each_in_batch<kKnown>(peers, [&](int i) { known[i] = outbox(i); });
    return [this, peers, outbox, known](std::uint64_t offset, Pack result) TUTTI_INLINE {
      const auto send = [&](std::byte* to) {
        ctx_.template store<BufferKind::kStaging>(to + offset, result);
      };
      for_each_in_batch<kKnown>(peers, [&](int i) { send(known[i]); });
      TUTTI_NO_UNROLL
      for (int i = kKnown; i < peers.count; ++i) send(outbox(i));
    };
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  const LayerNorm& norm_;
  const RowPosition<Pack> position_;  ///< its loads fly during the first round
};

/// The body of the kernel.
template <NormContext Ctx>
TUTTI_DEVICE void run_fused_norm(Ctx& ctx, const DeviceComm& comm, const FusedNorm& fused) {
  tracing::start(ctx, comm);
  Channel<Ctx> channel(ctx, comm, fused.work, load_saved_state(ctx, comm));
  if (channel.waiter.sync_ok()) TwoShotNorm<Ctx>(channel, fused.norm).run();
  channel.close_and_count_in_memory();
  end_launch(ctx, comm, channel.waiter.sync_ok(),
             [&]() TUTTI_INLINE { poison_output(ctx, comm, fused.work); });
  tracing::finish(ctx, comm);
}

}  // namespace tutti
