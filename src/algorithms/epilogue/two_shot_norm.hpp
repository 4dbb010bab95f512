// A two-shot all-reduce (Simple protocol) fused with LayerNorm. Slices are whole rows, and the owner of a
// slice normalises the sum before sending it, so each rank normalises 1/P of the rows. The sum is rounded to
// the element type first, so the result is bit-identical to an all-reduce followed by run_layer_norm().
//
// Steps, Bytes and Reuse are as in algorithms/direct/two_shot.hpp. In a specialized kernel rows are narrow
// (LayerNorm::is_narrow()) and the sum stays in registers. Otherwise the owner stores the sum in its own
// slice of the input, which is never sent.
#pragma once

#include <array>
#include <cstdint>

#include "algorithms/direct/two_shot.hpp"
#include "algorithms/epilogue/layer_norm.hpp"
#include "device/poison.hpp"

namespace tutti {

/// Half the usual copy depth, which leaves registers for a RowPosition.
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

  /// Has the same rounds as two_shot_simple(), but a single chunk runs straight through the code. After a
  /// GEMM the code is in no cache, so each jump waits for memory.
  TUTTI_DEVICE void run() {
    this->scatter(this->first);
    if (!this->protocol.sync_round()) return;
    TUTTI_NO_UNROLL
    for (std::uint64_t chunk = this->first; chunk < norm_.bytes; chunk += this->stride) {
      reduce(chunk);
      this->scatter(chunk + this->stride);
      if (!this->protocol.sync_round()) return;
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
    const auto send_result = make_sender();

    with_norm_codec<Ctx>(norm_.element, [&]<class Codec>(Codec codec) TUTTI_INLINE {
      const Math<Codec, Operator::kSum> math(codec, {});
      const RowNorm<Ctx, Codec, Pack, !kSpecialized<Ctx>> rows(ctx_, norm_.rows_at(at, bytes), position_);
      if constexpr (kSpecialized<Ctx>) {
        const auto sum = [&](std::uint64_t offset) TUTTI_INLINE {
          return reduce_at<1, Ctx::kRanks>(ctx_, math, args, static_cast<std::uint32_t>(offset))[0];
        };
        rows.run(sum, send_result);
      } else {
        reduce_copy_typed(ctx_, comm_, math, args);
        ctx_.barrier();
        rows.run(send_result);
      }
    });
  }

  /// Returns a function that sends a result to all peers. The first kPreloaded outbox addresses are loaded
  /// here, so that the function does not wait for them.
  [[nodiscard]] TUTTI_DEVICE auto make_sender() const {
    constexpr int kPreloaded = kSpecialized<Ctx> ? min_of(Ctx::kRanks - 1, 3) : 1;
    const Ranks peers = all_peers(comm_);
    const auto outbox = [this, peers](int i) {
      return this->protocol.outbox(Phase::kGather, peers.wrapped(i, comm_.ranks()));
    };
    std::array<std::byte*, kPreloaded> preloaded{};
    for_each_unrolled<kPreloaded>(peers, [&](int i) { preloaded[i] = outbox(i); });
    return [this, peers, outbox, preloaded](std::uint64_t offset, Pack result) TUTTI_INLINE {
      const auto send = [&](std::byte* to) { ctx_.template store<CacheHint::kCached>(to + offset, result); };
      for_each_unrolled<kPreloaded>(peers, [&](int i) { send(preloaded[i]); });
      TUTTI_NO_UNROLL
      for (int i = kPreloaded; i < peers.count; ++i) send(outbox(i));
    };
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  const LayerNorm& norm_;
  const RowPosition<Pack> position_;  ///< constructed early, so that its loads overlap the first round
};

/// The body of the fused all-reduce and LayerNorm kernel.
template <NormContext Ctx>
TUTTI_DEVICE void run_all_reduce_norm(Ctx& ctx, const DeviceComm& comm, const AllReduceNorm& fused) {
  tracing::start(ctx, comm);
  Channel<Ctx> channel(ctx, comm, fused.work, load_saved_state(ctx, comm));
  if (channel.waiter.report_and_sync()) TwoShotNorm<Ctx>(channel, fused.norm).run();
  channel.commit_and_count_in_memory();
  end_launch(ctx, comm, channel.waiter.report_and_sync(),
             [&]() TUTTI_INLINE { poison_output(ctx, comm, fused.work); });
  tracing::finish(ctx, comm);
}

}  // namespace tutti
