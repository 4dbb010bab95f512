// A two-shot all-reduce fused with LayerNorm. Pieces are whole rows, and the owner of a
// piece normalises the sum before sending it, so each rank normalises 1/P of the rows. The sum is rounded to
// the element type first, so the result is bit-identical to an all-reduce followed by run_norm().
//
// Steps, Bytes and Reuse are as in algorithms/direct/two_shot.hpp. In a specialized kernel a thread has one
// pack of a row, and the sum stays in registers. Otherwise the owner stores the sum in its own
// piece of the input, which is never sent.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "algorithms/direct/two_shot.hpp"
#include "algorithms/epilogue/row_norm.hpp"

namespace tutti {

/// What both protocols share.
template <NormContext Ctx, class Protocol>
class TwoShotNorm : public TwoShot<Ctx, Protocol> {
 public:
  TUTTI_DEVICE TwoShotNorm(Channel<Ctx>& channel, const Epilogue& norm, std::uint32_t piece_rows)
      : TwoShot<Ctx, Protocol>(channel),
        channel_(channel),
        ctx_(channel.ctx),
        comm_(channel.comm),
        norm_(norm),
        piece_rows_(piece_rows),
        own_piece_(channel.ctx.block() * channel.comm.ranks() + channel.comm.rank) {}

 protected:
  using Pack = RowPack<Ctx>;

  /// The rows of this rank's piece of the block's next chunk.
  [[nodiscard]] TUTTI_DEVICE RowRange next_own_rows() {
    const std::uint64_t first_row = own_piece_ * piece_rows_;
    own_piece_ += ctx_.blocks() * comm_.ranks();
    return {first_row, clip(first_row, piece_rows_, norm_.rows)};
  }

  /// Calls `body(math, rows)` with the sum's Math and the RowNorm of `own_rows`, both for the call's type.
  template <class Body>
  TUTTI_DEVICE void with_math_and_norm(RowRange own_rows, Body body) const {
    with_norm_codec<Ctx>(norm_.arithmetic.element, [&]<class Codec>(Codec codec) TUTTI_INLINE {
      body(Math<Codec, Operator::kSum>(codec, {}),
           RowNorm<Ctx, EpilogueKind::kLayerNorm, Codec, Pack, !kSpecialized<Ctx>>(ctx_, norm_, own_rows));
    });
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  const Epilogue& norm_;

 private:
  std::uint32_t piece_rows_;
  std::uint64_t own_piece_;
};

template <NormContext Ctx>
class SimpleTwoShotNorm : public TwoShotNorm<Ctx, SimpleProtocol<Ctx>> {
  using Base = TwoShotNorm<Ctx, SimpleProtocol<Ctx>>;
  using Base::channel_, Base::comm_, Base::ctx_, Base::norm_;
  using typename Base::Pack;

 public:
  using Base::Base;

  /// Has the same rounds as two_shot_simple(), but a single chunk runs straight through the code. After a
  /// GEMM the code is in no cache, so each jump waits for memory.
  TUTTI_DEVICE void run() {
    if (!channel_.waiter.report_and_sync()) return;  // a rank that has failed must send nothing
    this->scatter(this->first);
    if (!this->protocol.sync_round()) return;
    TUTTI_NO_UNROLL
    for (std::uint64_t chunk = this->first; chunk < channel_.work.bytes; chunk += this->stride) {
      reduce(this->next_own_rows());
      this->scatter(chunk + this->stride);
      if (!this->protocol.sync_round()) return;
      this->gather(chunk);
    }
  }

 private:
  TUTTI_DEVICE void reduce(RowRange own_rows) {
    if (own_rows.count == 0) return;
    const auto bytes = static_cast<std::uint32_t>(own_rows.count * norm_.row_bytes);
    const std::uint64_t start = own_rows.first * norm_.row_bytes;
    std::byte* const own = norm_.sum + start;
    const ReduceCopyArgs args =
        this->protocol.resolve({.sources = {0, comm_.ranks()}, .own = own, .out = own, .bytes = bytes});
    const auto send_result = make_sender(start);

    this->with_math_and_norm(own_rows, [&](const auto& math, const auto& rows) TUTTI_INLINE {
      if constexpr (kSpecialized<Ctx>) {
        const auto sum = [&](const RowTile<1>& tile) TUTTI_INLINE {
          if (tile.left == 0) return std::array<Pack, 1>{};
          return reduce_at<1, Ctx::kRanks>(ctx_, math, args, static_cast<std::uint32_t>(tile.offset - start));
        };
        rows.run(sum, send_result);
      } else {
        reduce_copy_typed(ctx_, comm_, math, args);
        ctx_.barrier();
        rows.run(send_result);
      }
    });
  }

  /// Returns a function that sends a result of the slice at offset `start` to all peers. The first kPreloaded
  /// outbox addresses are loaded here, so that the function does not wait for them.
  [[nodiscard]] TUTTI_DEVICE auto make_sender(std::uint64_t start) const {
    constexpr int kPreloaded = kSpecialized<Ctx> ? min_of(Ctx::kRanks - 1, 3) : 1;
    const Ranks peers = all_peers(comm_);
    const auto outbox = [this, peers](int i) {
      return this->protocol.outbox(SlotKind::kResult, peers.wrapped(i, comm_.ranks()));
    };
    std::array<std::byte*, kPreloaded> preloaded{};
    for_each_unrolled<kPreloaded>(peers, [&](int i) { preloaded[i] = outbox(i); });
    return [this, peers, outbox, preloaded, start](std::uint64_t offset, Pack result) TUTTI_INLINE {
      const auto send = [&](std::byte* to) {
        ctx_.template store<CacheHint::kCached>(to + (offset - start), result);
      };
      for_each_unrolled<kPreloaded>(peers, [&](int i) { send(preloaded[i]); });
      TUTTI_NO_UNROLL
      for (int i = kPreloaded; i < peers.count; ++i) send(outbox(i));
    };
  }
};

template <NormContext Ctx>
class LamportTwoShotNorm : public TwoShotNorm<Ctx, LamportProtocol<Ctx>> {
  using Base = TwoShotNorm<Ctx, LamportProtocol<Ctx>>;
  using Base::channel_, Base::comm_, Base::ctx_, Base::norm_;
  using typename Base::Pack;

 public:
  using Base::Base;

  TUTTI_DEVICE void run() {
    barrier_before_headers(ctx_);
    TUTTI_NO_UNROLL
    for (std::uint64_t chunk = this->first; chunk < channel_.work.bytes; chunk += this->stride) {
      this->scatter(chunk);
      if (!this->protocol.sync_round()) return;
      reduce(this->next_own_rows());
      this->gather(chunk);
      if (!this->protocol.finish()) return;
    }
  }

 private:
  TUTTI_DEVICE void reduce(RowRange own_rows) {
    if (own_rows.count == 0) return;
    const std::uint64_t start = own_rows.first * norm_.row_bytes;
    const ReduceSpec spec{.own = norm_.sum + start,
                          .out = norm_.sum + start,
                          .bytes = static_cast<std::uint32_t>(own_rows.count * norm_.row_bytes)};
    const auto send_result = [&](std::uint64_t offset, Pack result) TUTTI_INLINE {
      auto at = static_cast<std::uint32_t>(offset - start);
      for (const LamportLine& line :
           std::bit_cast<std::array<LamportLine, sizeof(Pack) / kLamportLineBytes>>(result)) {
        this->protocol.send_to_all(SlotKind::kResult, at, line);
        at += kLamportLineBytes;
      }
    };
    // A thread that has failed spoils the statistics of its row, so no thread may then send a result.
    const auto fail_together = [&]() TUTTI_INLINE { static_cast<void>(channel_.waiter.report_and_sync()); };

    this->with_math_and_norm(own_rows, [&](const auto& math, const auto& rows) TUTTI_INLINE {
      if constexpr (kSpecialized<Ctx>) {
        const auto sum = [&](const RowTile<1>& tile) TUTTI_INLINE {
          LamportLine line{};
          if (tile.left != 0) {
            typename LamportProtocol<Ctx>::Inputs inputs{};
            this->protocol.receive_inputs(inputs, {spec.own, spec.bytes},
                                          static_cast<std::uint32_t>(tile.offset - start));
            line = this->protocol.reduce_inputs(math, inputs);
          }
          fail_together();
          return std::bit_cast<std::array<Pack, 1>>(line);
        };
        rows.run(sum, send_result);
      } else {
        this->protocol.reduce(spec, math);
        fail_together();
        rows.run(send_result);
      }
    });
  }
};

}  // namespace tutti
