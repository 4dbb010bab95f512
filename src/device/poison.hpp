// Ends a launch. The outputs of a failed launch are filled with NaN, so that a program that has not checked
// for the error cannot mistake them for results.
//
// One block fills all outputs, after the other blocks have ended. Otherwise, in an in-place call, a running
// block could send the NaNs to a healthy peer as data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "support/portable.hpp"

namespace tutti {

/// Block 0 adds 1 - blocks and every other block adds 1, so the balance returns to 0 when all have ended.
template <Context Ctx>
TUTTI_DEVICE void count_exit(Ctx& ctx, const DeviceComm& comm) {
  if (ctx.blocks() == 1) return;
  ctx.add(&comm.block_counts->exit_balance, ctx.block() == 0 ? std::uint64_t{1} - ctx.blocks() : 1);
}

/// Called by one thread of each failed block. The first block to fail waits until all blocks have ended and
/// returns true; later ones return false at once.
template <Context Ctx>
TUTTI_DEVICE bool wait_for_other_blocks(Ctx& ctx, const DeviceComm& comm) {
  const bool first = ctx.increment(&comm.block_counts->failed) == 0;
  ctx.release();  // pairs with the first block's acquire
  ctx.store_word(&comm.status->kernel_failed, 1);
  if (comm.replayed) ctx.store_word(&comm.status->replayed_kernel_failed, 1);
  count_exit(ctx, comm);
  if (!first) return false;
  TUTTI_NO_UNROLL
  for (std::uint32_t polls = 1; ctx.load_word(&comm.block_counts->exit_balance) != 0; ++polls)
    static_cast<void>(ctx.pause(polls));
  ctx.acquire();
  ctx.store_word(&comm.block_counts->failed, 0);
  return true;
}

/// All threads of all blocks call this, after a barrier. The threads of a block must agree on `succeeded`.
template <Context Ctx, class PoisonOutputs>
TUTTI_DEVICE void end_launch(Ctx& ctx, const DeviceComm& comm, bool succeeded, PoisonOutputs poison_outputs) {
  if (succeeded) {
    if (ctx.thread() == 0) count_exit(ctx, comm);
    return;
  }
  ctx.drain_and_barrier();
  if (ctx.any(ctx.thread() == 0 && wait_for_other_blocks(ctx, comm))) poison_outputs();
}

/// Fills `out` with `value`, which is Arithmetic::poison().
template <Context Ctx>
TUTTI_DEVICE void poison(Ctx& ctx, std::byte* out, std::uint64_t bytes, std::byte value) {
  if constexpr (Ctx::kSingleThread) {
    if (bytes != 0) std::memset(out, static_cast<int>(value), bytes);
  } else {
    const std::uint64_t words = reinterpret_cast<std::uintptr_t>(out) % 8 == 0 ? bytes / 8 : 0;
    TUTTI_NO_UNROLL
    for (std::uint64_t word = ctx.thread(); word < words; word += ctx.threads())
      ctx.template store<CacheHint::kCached>(out + 8 * word,
                                             static_cast<std::uint64_t>(value) * 0x0101010101010101);
    TUTTI_NO_UNROLL
    for (std::uint64_t at = 8 * words + ctx.thread(); at < bytes; at += ctx.threads())
      ctx.template store<CacheHint::kCached>(out + at, static_cast<std::uint8_t>(value));
  }
}

/// Fills the outputs of the receives and copies that may move data in `stage`.
template <Context Ctx>
TUTTI_DEVICE void poison_receives(Ctx& ctx, const Transfer* transfers, int count, std::uint32_t stage) {
  TUTTI_NO_UNROLL
  for (int i = 0; i < count; ++i) {
    const Transfer& transfer = transfers[i];
    if (transfer.role != Transfer::Role::kSend && transfer.stages.contains(stage))
      poison(ctx, transfer.out, transfer.bytes, transfer.poison);
  }
}

/// `call` is a Work or a Fusion::Call. An in-place part that the call would not have changed, such as the
/// root's buffer in a broadcast, is left intact.
template <Context Ctx, class Call>
TUTTI_DEVICE void poison_output(Ctx& ctx, const DeviceComm& comm, const Call& call) {
  if (!has_output(call.kind, call.root, comm.rank)) return;
  const std::uint64_t bytes = call.bytes;
  const bool split = output_has_part_per_rank(call.kind);
  const bool keeps_own = !reduces(call.kind) && has_input(call.kind, call.root, comm.rank) &&
                         call.in + (input_has_part_per_rank(call.kind) ? comm.rank * bytes : 0) ==
                             call.out + (split ? comm.rank * bytes : 0);
  TUTTI_NO_UNROLL
  for (int part = 0; part < (split ? comm.ranks() : 1); ++part) {
    if (!keeps_own || (split && part != comm.rank))
      poison(ctx, call.out + part * bytes, bytes, call.arithmetic.poison());
  }
}

}  // namespace tutti
