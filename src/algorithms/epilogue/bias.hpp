// The second kernel of an all-reduce with a bias: reduces the bias into the output, without communication.
#pragma once

#include <cstdint>

#include "device/arithmetic.hpp"
#include "device/copy.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
TUTTI_DEVICE void run_bias(Ctx& ctx, const DeviceComm& comm, const Bias& bias) {
  // After a failure the output holds NaNs, which a minimum or maximum would replace with the bias.
  if (ctx.load_word(comm.faulted) != 0) return;
  const std::uint64_t first = (std::uint64_t{ctx.block()} * ctx.threads() + ctx.thread()) * kLlWordBytes;
  const std::uint64_t stride = std::uint64_t{ctx.blocks()} * ctx.threads() * kLlWordBytes;
  with_math<Ctx>(bias.arithmetic, [&](auto math) {
    TUTTI_NO_UNROLL
    for (std::uint64_t at = first; at < bias.bytes; at += stride) {
      const std::uint32_t bytes = clip(at, kLlWordBytes, bias.bytes);
      auto total = math.template start<std::uint64_t>();
      math.add(total, load_payload(ctx, {bias.out + at, bytes}, 0), 1);
      math.add(total, load_payload(ctx, {bias.in + at, bytes}, 0), 1);
      store_payload(ctx, {bias.out + at, bytes}, 0, math.template finish<std::uint64_t>(total));
    }
  });
}

}  // namespace tutti
