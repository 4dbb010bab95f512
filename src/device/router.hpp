// Runs a schedule of hops (device/hop.hpp) over FIFOs (device/hop_fifos.hpp).
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/fp32_partials.hpp"
#include "device/hop.hpp"
#include "device/hop_fifos.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
class Router {
 public:
  TUTTI_DEVICE explicit Router(Channel<Ctx>& channel)
      : channel_(channel), ctx_(channel.ctx), comm_(channel.comm), work_(channel.work), fifos_(channel) {}

  /// With `exposes_output`, peers on other hosts may write results straight into a CPU's output.
  template <HopSchedule S>
  TUTTI_DEVICE void run(const S& schedule, bool exposes_output) {
    if (!fifos_.begin_call()) return;
    if (exposes_output) expose_output(work_.bytes);
    const std::uint64_t stride = ctx_.blocks() * schedule.chunk_bytes();
    TUTTI_NO_UNROLL
    for (std::uint64_t chunk = ctx_.block() * schedule.chunk_bytes(); chunk < work_.bytes; chunk += stride) {
      TUTTI_NO_UNROLL
      for (int index = 0; index < schedule.hops(); ++index) {
        const Hop hop = schedule.hop(chunk, index);
        if (hop.bytes != 0 && !run_hop(hop)) return;
      }
    }
    if (exposes_output) expose_output(0);
    fifos_.end_call();
  }

 private:
  TUTTI_DEVICE void expose_output([[maybe_unused]] std::uint64_t bytes) {
    if constexpr (Ctx::kSingleThread) {
      if (ctx_.proxy_hooks() != nullptr) ctx_.proxy_hooks()->expose_output({work_.out, bytes});
    }
  }

  [[nodiscard]] TUTTI_DEVICE std::uint64_t own_weight(const Hop& hop) const {
    return hop.own_is_partial ? partial_weight(work_) : channel_.weights(0).own;
  }

  /// False on failure.
  [[nodiscard]] TUTTI_DEVICE bool run_hop(const Hop& hop) {
    if (!fifos_.wait_peers(hop)) return false;
    if constexpr (Ctx::kSingleThread) {
      if (!makes_fp32_partial(work_, hop)) return run_hop_on_cpu(hop);
    }
    reduce(hop, hop.out, hop.to.count());
    post_peers(hop);
    return true;
  }

  /// Reduces the hop's sources into `out`, and into the outboxes of the first `targets` targets.
  TUTTI_DEVICE void reduce(const Hop& hop, std::byte* out, int targets) {
    Arithmetic arithmetic = hop.sources() > 1 ? work_.arithmetic : Arithmetic{};
    if (!hop.completes) arithmetic.divisor = 1;
    ReduceCopyArgs args{.spec = {{0, hop.sources()}, hop.own, out, {0, targets}, hop.bytes},
                        .arithmetic = arithmetic,
                        .weights = {own_weight(hop), reinterpret_cast<const std::byte*>(fifos_.weights()),
                                    sizeof(RoundHeader)},
                        .own_index = hop.own_source(),
                        .inputs = fifos_.inputs(),
                        .outputs = fifos_.outputs()};
    const std::uint32_t pitch =
        work_.fp32_partials ? widened_bytes(work_.piece, work_.element_bytes) : work_.piece;
    std::byte* const bounce_buffer = comm_.bounce_buffer + std::size_t{ctx_.block()} * pitch;
    if (!work_.fp32_partials || hop.sources() == 1) return reduce_copy(ctx_, comm_, args, bounce_buffer);

    // An fp32 partial result that stays on this rank does not fit the output, so it uses the bounce buffer.
    if (hop.own_is_partial) args.spec.own = bounce_buffer;
    if (!hop.completes && out != nullptr) args.spec.out = bounce_buffer;
    reduce_partials(ctx_, args, !hop.completes);
  }

  /// A CPU computes the result once and then copies it to each destination. User-buffer I/O avoids a copy
  /// where the transport can send from the user buffer, or has already received into the output.
  [[nodiscard]] bool run_hop_on_cpu(const Hop& hop) {
    constexpr std::uint32_t kMinUserBufferIoBytes = 8 * kKiB;
    auto* const proxy_hooks = ctx_.proxy_hooks();
    const std::byte* result = hop.own != nullptr ? hop.own : fifos_.inputs()[0];
    if (hop.sources() > 1) {
      std::byte* const to = hop.out != nullptr ? hop.out : fifos_.outputs()[0];
      reduce(hop, to, 0);
      result = to;
    } else if (proxy_hooks != nullptr && hop.own == nullptr && proxy_hooks->arrived_in_output(result)) {
      result = hop.out;
    }
    const auto copy_to = [&](std::byte* to) {
      if (to != nullptr && to != result)
        copy<CacheHint::kCached, CacheHint::kStreaming>(ctx_, whole_block(ctx_), to, {result, hop.bytes});
    };
    const bool may_send_direct = proxy_hooks != nullptr && hop.bytes >= kMinUserBufferIoBytes &&
                                 (result == hop.own || result == hop.out);
    int sending_to = kNoRank;
    for (int target = 0; target < hop.to.count(); ++target) {
      if (may_send_direct && proxy_hooks->send_user_buffer(fifos_.outputs()[target], result,
                                                           hop.completes && hop.sources() > 1)) {
        sending_to = hop.to[target];
      } else {
        copy_to(fifos_.outputs()[target]);
      }
    }
    copy_to(hop.out);
    post_peers(hop);
    if (sending_to != kNoRank)
      channel_.waiter.wait([&] { return proxy_hooks->is_sending_user_buffer() ? sending_to : kNoRank; });
    return channel_.waiter.report_and_sync();
  }

  TUTTI_DEVICE void post_peers(const Hop& hop) {
    fifos_.post_peers(hop, hop.sources() > 1 ? partial_weight(work_) : own_weight(hop),
                      piece_bytes(work_, hop));
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const DeviceComm& comm_;
  const Work& work_;
  HopFifos<Ctx> fifos_;
};

}  // namespace tutti
