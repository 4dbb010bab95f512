// Lets a kernel time itself. With tracing off, each function only tests one kernel argument. No state is kept
// in registers between the calls, so tracing adds no register pressure. All threads of a block call together.
#pragma once

#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "support/portable.hpp"

namespace tutti::tracing {

template <Context Ctx>
TUTTI_DEVICE bool is_on(const DeviceComm& comm) {
  return Ctx::kCanTrace && comm.trace.totals != nullptr;
}

template <Context Ctx>
TUTTI_DEVICE void start(Ctx& ctx, const DeviceComm& comm) {
  if (!is_on<Ctx>(comm) || ctx.thread() != 0) return;
  ctx.atomic_max(&comm.trace.totals->inverted_start, ~ctx.clock());
}

template <Context Ctx>
TUTTI_DEVICE void start_waiting(Ctx& ctx, const DeviceComm& comm) {
  if (!is_on<Ctx>(comm)) return;
  ctx.barrier();
  if (ctx.thread() == 0) comm.trace.totals->waited_by_block[ctx.block()] -= ctx.clock();
}

template <Context Ctx>
TUTTI_DEVICE void stop_waiting(Ctx& ctx, const DeviceComm& comm) {
  if (!is_on<Ctx>(comm)) return;
  ctx.barrier();
  if (ctx.thread() == 0) comm.trace.totals->waited_by_block[ctx.block()] += ctx.clock();
}

template <Context Ctx>
TUTTI_DEVICE void note_zero_copy(Ctx& ctx, const DeviceComm& comm) {
  if (is_on<Ctx>(comm) && ctx.thread() == 0) ctx.atomic_max(&comm.trace.totals->zero_copy, 1);
}

/// The last block to finish writes the record.
template <Context Ctx>
TUTTI_DEVICE void finish(Ctx& ctx, const DeviceComm& comm) {
  if (!is_on<Ctx>(comm)) return;
  TraceTotals* totals = comm.trace.totals;
  ctx.barrier();
  if (ctx.thread() != 0) return;
  const std::uint64_t end = ctx.clock();
  ctx.atomic_max(&totals->waited, totals->waited_by_block[ctx.block()]);
  totals->waited_by_block[ctx.block()] = 0;
  ctx.release();  // pairs with the last block's acquire
  if (ctx.increment(&totals->finished_blocks) != ctx.blocks() - 1) return;
  ctx.acquire();

  const std::uint32_t completed = ctx.load_word(comm.faulted) == 0 ? comm.trace.tag.calls : 0;
  const std::uint64_t written = ctx.load_word(&totals->written);
  // Field by field: clang would copy a whole struct through scratch memory.
  const TraceTag& tag = comm.trace.tag;
  TraceRecord& record = comm.trace.log->records[written % TraceLog::kCapacity];
  record.tag.signature = tag.signature;
  record.tag.bytes = tag.bytes;
  record.tag.queued = tag.queued;
  record.tag.calls = tag.calls;
  record.tag.type = tag.type;
  record.tag.variant = tag.variant;
  record.start = ~ctx.load_word(&totals->inverted_start);
  record.end = end;
  record.waited = ctx.load_word(&totals->waited);
  record.collectives_before = ctx.load_word(&comm.channels[0].calls) - completed;
  record.zero_copy = ctx.load_word(&totals->zero_copy);
  totals->inverted_start = totals->waited = totals->zero_copy = totals->finished_blocks = 0;
  totals->written = written + 1;
  ctx.release();  // pairs with the host's acquire load of `written`
  ctx.store_word(&comm.trace.log->written, written + 1);
}

}  // namespace tutti::tracing
