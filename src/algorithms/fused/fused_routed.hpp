// A Fusion (layout/work.hpp) across hosts, on one block. A bundle is a run of calls whose schedules have the
// same hops. Their pieces lie side by side in a FIFO's slot, so each hop is made once for the whole bundle.
// To a peer, a bundle of one call looks like that call's own launch.
//
// Steps:  those of the first call, which is never bundled, and then those of one call for each bundle.
// Bytes:  those of the calls, each padded to fused_slot_bytes().
// Reuse:  by credits (device/fifo.hpp). No call writes what another reads or writes (plan/fusion.hpp).
//
// Each call keeps its own schedule and piece size, so its result has the bits that it has alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "algorithms/variants.hpp"
#include "device/fp32_partials.hpp"
#include "device/hop_fifos.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

constexpr Work routed_work_of(const Fusion::Call& call) {
  Work work = work_of(call);
  work.fp32_partials = needs_fp32_partials(work);
  work.element_bytes = call.arithmetic.element == Element::kHalf ? 2 : 1;  // read only for fp32 partials
  return work;
}

/// The room that a call's piece takes in a bundle's slot. It keeps the next piece aligned for fp32 partials.
constexpr std::uint32_t fused_slot_bytes(const Work& work) {
  const std::uint32_t bytes = clip(0, work.piece, work.bytes);
  return round_up(work.fp32_partials ? widened_bytes(bytes, work.element_bytes) : bytes, 16);
}

/// Runs the bundle of calls [first, end). The channel's Work is the first of them. A Schedule is
/// a HopSchedule that is constructed from a DeviceComm and a Work.
template <Context Ctx, HopSchedule Schedule>
class Bundle {
 public:
  TUTTI_DEVICE Bundle(Channel<Ctx>& channel, const Fusion& fusion, int first, int end)
      : ctx_(channel.ctx),
        comm_(channel.comm),
        work_(channel.work),
        fusion_(fusion),
        fifos_(channel),
        first_(first),
        end_(end) {}

  /// Returns HopFifos::all_have_hash(), or false on failure.
  TUTTI_DEVICE bool run() {
    if (!fifos_.begin_call()) return false;
    const Schedule schedule(comm_, work_);
    TUTTI_NO_UNROLL
    for (int index = 0; index < schedule.hops(); ++index) {
      const Hop hop = schedule.hop(0, index);
      if (hop.bytes == 0) continue;
      if (!fifos_.wait_peers(hop)) return false;
      reduce_calls(index);
      post_peers(hop);
    }
    fifos_.end_call();
    return fifos_.all_have_hash();
  }

 private:
  [[nodiscard]] TUTTI_DEVICE std::uint32_t offset_of(int call) const {
    return fusion_.starts[call] - fusion_.starts[first_];
  }

  /// Each call starts at the warp after the previous call's last, so that short calls run side by side.
  TUTTI_DEVICE void reduce_calls(int index) {
    ThreadGroup group = whole_block(ctx_);
    TUTTI_NO_UNROLL
    for (int call = first_; call < end_; ++call) {
      const auto words = ceil_div<std::uint32_t>(fusion_.calls[call].bytes, kLlWordBytes);
      if (group.thread < words) {
        const Work work = routed_work_of(fusion_.calls[call]);
        reduce(work, Schedule(comm_, work).hop(0, index), offset_of(call), group);
      }
      group.thread = (group.thread - round_up(words, Ctx::kWarpSize)) & (group.threads - 1);
    }
  }

  TUTTI_DEVICE void reduce(const Work& work, const Hop& hop, std::uint32_t offset, ThreadGroup group) {
    const bool copies = hop.sources() == 1;
    ReduceCopyArgs args{.spec = {{0, hop.sources()}, hop.own, hop.out, {0, hop.to.count()}, hop.bytes},
                        .arithmetic = copies ? Arithmetic{.element = Element::kU8} : work.arithmetic,
                        .own_index = hop.own_source(),
                        .inputs = fifos_.inputs(),
                        .input_offset = offset,
                        .outputs = fifos_.outputs(),
                        .target_offset = offset};
    if (!hop.completes) args.arithmetic.divisor = 1;
    // An fp32 partial result that stays on this rank does not fit the output, so it uses the bounce buffer.
    const bool makes_partial = makes_fp32_partial(work, hop);
    if (makes_partial && hop.out != nullptr) args.spec.out = comm_.bounce_buffer + offset;
    if (work.fp32_partials && hop.own_is_partial) args.spec.own = comm_.bounce_buffer + offset;

    // No fused call is a PreMulSum, so all ranks' inputs have the same weight. See post_peers().
    const Weights headers{.headers = reinterpret_cast<const std::byte*>(fifos_.weights()),
                          .pitch = sizeof(RoundHeader)};
    const auto weight_of = [&](int source) TUTTI_INLINE {
      const bool is_partial = source == args.own_index ? hop.own_is_partial
                                                       : headers.bits_of(ctx_, source, false) != work_.weight;
      return is_partial && !copies ? partial_weight(work) : work.weight;
    };
    with_math<Ctx>(args.arithmetic, [&]<class M>(M math) TUTTI_INLINE {
      PartialReducer<Ctx, M, decltype(weight_of)>(ctx_, math, args, weight_of, makes_partial).run(group);
    });
  }

  /// A bundle's piece has one weight for all its calls: the first call's if it holds inputs, and another
  /// value if it holds partial results.
  TUTTI_DEVICE void post_peers(const Hop& hop) {
    const bool alone = end_ == first_ + 1;
    const std::uint64_t partial = alone ? partial_weight(work_) : kPartial;
    const std::uint32_t bytes =
        alone ? piece_bytes(work_, hop)
              : offset_of(end_ - 1) + fused_slot_bytes(routed_work_of(fusion_.calls[end_ - 1]));
    fifos_.post_peers(hop, hop.sources() > 1 ? partial : work_.weight, bytes);
  }

  Ctx& ctx_;
  const DeviceComm& comm_;
  const Work& work_;
  const Fusion& fusion_;
  HopFifos<Ctx, true> fifos_;
  int first_;
  int end_;
};

/// Ends at a barrier. False on failure.
template <HopSchedule Schedule, Context Ctx>
TUTTI_DEVICE bool fused_routed(Ctx& ctx, const DeviceComm& comm, const Fusion& fusion) {
  bool hashes_match = false;
  TUTTI_NO_UNROLL
  for (int first = 0, end = 1; first < fusion.count; first = end++) {
    while (hashes_match && end < fusion.count && fusion.starts[end] != 0) ++end;
    Work work = routed_work_of(fusion.calls[first]);
    work.fusion_hash = first == 0 ? fusion.hash : 0;
    Channel<Ctx> channel(ctx, comm, work, load_start_state(ctx, comm));
    if (!channel.waiter.report_and_sync()) return false;  // a rank that has failed must send nothing
    if (Bundle<Ctx, Schedule>(channel, fusion, first, end).run()) hashes_match = true;
    channel.commit(end - first);
    if (!channel.waiter.report_and_sync()) return false;
  }
  return true;
}

}  // namespace tutti
