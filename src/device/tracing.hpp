// How a kernel times itself. With tracing off, each step is a test of one argument. Nothing is kept in a
// register between them, so they cost the heavy kernels none. All lanes of a block take each step together.
#pragma once

#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "support/portable.hpp"

namespace tutti::tracing {

template <Context Ctx>
TUTTI_DEVICE bool is_on(const Endpoint& self) {
  return Ctx::kCanTrace && self.trace.tally != nullptr;
}

template <Context Ctx>
TUTTI_DEVICE void start(Ctx& ctx, const Endpoint& self) {
  if (!is_on<Ctx>(self) || ctx.lane() != 0) return;
  ctx.raise(&self.trace.tally->inverted_start, ~ctx.clock());
}

template <Context Ctx>
TUTTI_DEVICE void start_waiting(Ctx& ctx, const Endpoint& self) {
  if (!is_on<Ctx>(self)) return;
  ctx.barrier();
  if (ctx.lane() == 0) self.trace.tally->waited_by_block[ctx.block()] -= ctx.clock();
}

template <Context Ctx>
TUTTI_DEVICE void stop_waiting(Ctx& ctx, const Endpoint& self) {
  if (!is_on<Ctx>(self)) return;
  ctx.barrier();
  if (ctx.lane() == 0) self.trace.tally->waited_by_block[ctx.block()] += ctx.clock();
}

template <Context Ctx>
TUTTI_DEVICE void note_unstaged(Ctx& ctx, const Endpoint& self) {
  if (is_on<Ctx>(self) && ctx.lane() == 0) ctx.raise(&self.trace.tally->unstaged, 1);
}

/// The last block to finish writes the record.
template <Context Ctx>
TUTTI_DEVICE void finish(Ctx& ctx, const Endpoint& self) {
  if (!is_on<Ctx>(self)) return;
  TraceTally* tally = self.trace.tally;
  ctx.barrier();
  if (ctx.lane() != 0) return;
  const std::uint64_t end = ctx.clock();
  ctx.raise(&tally->waited, tally->waited_by_block[ctx.block()]);
  tally->waited_by_block[ctx.block()] = 0;
  ctx.release();  // pairs with the last block's acquire
  if (ctx.increment(&tally->finished_blocks) != ctx.blocks() - 1) return;
  ctx.acquire();

  const std::uint32_t completed = ctx.load_word(self.faulted) == 0 ? self.trace.tag.calls : 0;
  const std::uint64_t written = ctx.load_word(&tally->written);
  // Field by field: clang would copy a whole struct by way of scratch memory.
  const TraceTag& tag = self.trace.tag;
  TraceRecord& record = self.trace.log->records[written % TraceLog::kCapacity];
  record.tag.signature = tag.signature;
  record.tag.bytes = tag.bytes;
  record.tag.queued = tag.queued;
  record.tag.calls = tag.calls;
  record.tag.sort = tag.sort;
  record.tag.variant = tag.variant;
  record.start = ~ctx.load_word(&tally->inverted_start);
  record.end = end;
  record.waited = ctx.load_word(&tally->waited);
  record.collectives_before = ctx.load_word(&self.channels[0].calls) - completed;
  record.unstaged = ctx.load_word(&tally->unstaged);
  tally->inverted_start = tally->waited = tally->unstaged = tally->finished_blocks = 0;
  tally->written = written + 1;
  ctx.release();  // pairs with the host's acquire load of `written`
  ctx.store_word(&self.trace.log->written, written + 1);
}

}  // namespace tutti::tracing
