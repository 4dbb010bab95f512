// The quantized all-reduce, with the Simple protocol. It is two-shot (algorithms/direct/two_shot.hpp): the
// owner of a piece dequantizes the ranks' copies, sums them in fp32 and rank order, and sends the sum
// quantized again. Two ranks use one-shot, which sends the same bytes and does not quantize the sum.
//
// A rank uses its own values only as its peers would receive them, quantized. So all ranks get the same bits,
// and those depend on neither the owner, the grid nor the position of a quantization block.
//
// Steps:  a round scatters chunk k, reduces chunk k - 1 and, in two-shot, dequantizes chunk k - 2.
// Bytes:  Quantization::sent_bytes() for each block, 2(P-1)/P times from each rank.
// Reuse:  as in two-shot.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/quantized/block_io.hpp"
#include "algorithms/quantized/quantizer.hpp"
#include "device/poison.hpp"
#include "device/simple_protocol.hpp"

namespace tutti {

template <Context Ctx>
class QuantizedSum {
 public:
  TUTTI_DEVICE QuantizedSum(Channel<Ctx>& channel, const QuantizedAllReduce& call)
      : ctx_(channel.ctx),
        comm_(channel.comm),
        call_(call),
        protocol_(channel),
        io_(channel.ctx, call),
        quantizer_(call.quantization) {}

  TUTTI_DEVICE void run() {
    const std::uint64_t end = call_.work.bytes;
    const std::uint64_t chunk_bytes = std::uint64_t{call_.work.piece} * (is_one_shot() ? 1 : comm_.ranks());
    // The offsets of the chunks in the pipeline. `end` or more stands for none.
    std::uint64_t scattering = ctx_.block() * chunk_bytes;
    std::uint64_t reducing = end;
    std::uint64_t gathering = end;
    // Half of a GPU's blocks write while the others read, which keeps both directions of a link busy. A CPU
    // must read a slot before it writes it (device/simple_protocol.hpp).
    const bool sends_first = !Ctx::kSingleThread && ctx_.block() % 2 == 0;
    TUTTI_NO_UNROLL
    while (true) {
      TUTTI_NO_UNROLL
      for (int half = 0; half < 2; ++half) {
        const bool sends = (half == 0) == sends_first;
        if (sends && scattering < end) scatter(scattering);
        if (!sends && gathering < end) gather(gathering);
        if (!sends && reducing < end) reduce(reducing);
      }
      gathering = is_one_shot() ? end : reducing;
      reducing = scattering;
      scattering += ctx_.blocks() * chunk_bytes;
      if ((reducing >= end && gathering >= end) || !protocol_.sync_round()) return;
    }
  }

 private:
  [[nodiscard]] TUTTI_DEVICE bool is_one_shot() const { return Quantization::is_one_shot(comm_.ranks()); }

  TUTTI_DEVICE void scatter(std::uint64_t chunk) {
    for_each_rank(ctx_, comm_, all_peers(comm_), [&](int peer, ThreadGroup group) TUTTI_INLINE {
      std::byte* const outbox = protocol_.outbox(SlotKind::kInput, peer);
      for_each_block(chunk, peer, group, [&](std::uint32_t index, std::uint64_t at) TUTTI_INLINE {
        io_.send(outbox, index, quantizer_.quantize(io_.load_input(at)));
      });
    });
  }

  TUTTI_DEVICE void reduce(std::uint64_t chunk) {
    for_each_block(chunk, comm_.rank, whole_block(ctx_),
                   [&](std::uint32_t index, std::uint64_t at) TUTTI_INLINE {
                     BlockValues sum = sum_over_ranks(index, quantizer_.quantize(io_.load_input(at)));
                     if (!is_one_shot()) {
                       const QuantizedBlock result = quantizer_.quantize(sum);
                       TUTTI_NO_UNROLL
                       for (int step = 1; step < comm_.ranks(); ++step)
                         io_.send(protocol_.outbox(SlotKind::kResult, comm_.rank_after(step)), index, result);
                       sum = quantizer_.dequantize(result);
                     }
                     io_.store_output(at, sum);
                   });
  }

  TUTTI_DEVICE void gather(std::uint64_t chunk) {
    for_each_rank(ctx_, comm_, all_peers(comm_), [&](int peer, ThreadGroup group) TUTTI_INLINE {
      const std::byte* const inbox = protocol_.inbox(SlotKind::kResult, peer);
      for_each_block(chunk, peer, group, [&](std::uint32_t index, std::uint64_t at) TUTTI_INLINE {
        io_.store_output(at, quantizer_.dequantize(io_.receive(inbox, index)));
      });
    });
  }

  [[nodiscard]] TUTTI_DEVICE BlockValues sum_over_ranks(std::uint32_t index,
                                                        const QuantizedBlock& own) const {
    BlockValues sum{};
    TUTTI_NO_UNROLL
    for (int source = 0; source < comm_.ranks(); ++source) {
      const BlockValues values = quantizer_.dequantize(
          source == comm_.rank ? own : io_.receive(protocol_.inbox(SlotKind::kInput, source), index));
      TUTTI_UNROLL
      for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += values[i];
    }
    return sum;
  }

  /// Divides the quantization blocks of `owner`'s piece of a chunk among `group`. `body` gets a block's index
  /// in the piece and its offset in the user's buffers.
  template <class Body>
  TUTTI_DEVICE void for_each_block(std::uint64_t chunk, int owner, ThreadGroup group, Body body) const {
    const Work& work = call_.work;
    const std::uint32_t block_bytes = Quantization::kBlockElements * work.element_bytes;
    const std::uint64_t piece = chunk + std::uint64_t{work.piece} * (is_one_shot() ? 0 : owner);
    const std::uint32_t bytes = clip(piece, work.piece, work.bytes);
    const auto loop = [&]() TUTTI_INLINE {
      TUTTI_NO_UNROLL
      for (std::uint32_t index = group.thread; index * block_bytes < bytes; index += group.threads)
        body(index, piece + std::uint64_t{index} * block_bytes);
    };
    if constexpr (Ctx::kSingleThread) {
      ctx_.vectorised(loop);
    } else {
      loop();
    }
  }

  Ctx& ctx_;
  const DeviceComm& comm_;
  const QuantizedAllReduce& call_;
  SimpleProtocol<Ctx> protocol_;
  const BlockIo<Ctx> io_;
  const Quantizer quantizer_;
};

/// The body of the quantized all-reduce kernel.
template <Context Ctx>
TUTTI_DEVICE void run_quantized(Ctx& ctx, const DeviceComm& comm, const QuantizedAllReduce& call) {
  tracing::start(ctx, comm);
  Channel<Ctx> channel(ctx, comm, call.work, load_start_state(ctx, comm));
  if (channel.waiter.report_and_sync()) QuantizedSum<Ctx>(channel, call).run();
  channel.commit_and_count_in_memory();
  end_launch(ctx, comm, channel.waiter.report_and_sync(),
             [&]() TUTTI_INLINE { poison_output(ctx, comm, call.work); });
  tracing::finish(ctx, comm);
}

}  // namespace tutti
