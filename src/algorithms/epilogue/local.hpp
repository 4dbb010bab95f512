// An epilogue as a kernel of its own, after an all-reduce. It does not communicate.
#pragma once

#include <cstdint>

#include "algorithms/epilogue/row_norm.hpp"
#include "device/arithmetic.hpp"
#include "device/copy.hpp"
#include "layout/epilogue.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

/// For EpilogueKind::kBias, whose buffers may have any type and alignment.
template <Context Ctx>
TUTTI_DEVICE void run_bias(Ctx& ctx, const DeviceComm& comm, const Epilogue& epilogue) {
  // After a failure the output holds NaNs, which a minimum or maximum would replace with the bias.
  if (ctx.load_word(comm.faulted) != 0) return;
  const std::uint64_t first = (std::uint64_t{ctx.block()} * ctx.threads() + ctx.thread()) * kLlWordBytes;
  const std::uint64_t stride = std::uint64_t{ctx.blocks()} * ctx.threads() * kLlWordBytes;
  with_math<Ctx>(epilogue.arithmetic, [&](auto math) {
    TUTTI_NO_UNROLL
    for (std::uint64_t at = first; at < epilogue.bytes(); at += stride) {
      const std::uint32_t bytes = clip(at, kLlWordBytes, epilogue.bytes());
      auto total = math.template start<std::uint64_t>();
      math.add(total, load_payload(ctx, {epilogue.sum + at, bytes}, 0), 1);
      math.add(total, load_payload(ctx, {epilogue.bias + at, bytes}, 0), 1);
      store_payload(ctx, {epilogue.out + at, bytes}, 0, math.template finish<std::uint64_t>(total));
    }
  });
}

/// For the norms. The rows are divided evenly among the blocks.
template <EpilogueKind kKind, NormContext Ctx>
TUTTI_DEVICE void run_norm(Ctx& ctx, const Epilogue& norm) {
  const std::uint64_t share = ceil_div(norm.rows, ctx.blocks());
  const std::uint64_t first = min_of(ctx.block() * share, norm.rows);
  const RowRange rows{first, min_of(norm.rows - first, share)};
  with_norm_codec<Ctx>(norm.arithmetic.element, [&]<class Codec>(Codec) TUTTI_INLINE {
    using Pack = RowPack<Ctx>;
    if (norm.row_bytes % sizeof(Pack) == 0)
      return RowNorm<Ctx, kKind, Codec, Pack, true>(ctx, norm, rows).run();
    RowNorm<Ctx, kKind, Codec, typename Codec::Stored, true>(ctx, norm, rows).run();
  });
}

/// Any epilogue, for contexts that have no kernel for each kind.
template <NormContext Ctx>
void run_epilogue(Ctx& ctx, const DeviceComm& comm, const Epilogue& epilogue) {
  if (epilogue.kind == EpilogueKind::kBias) return run_bias(ctx, comm, epilogue);
  if (epilogue.kind == EpilogueKind::kRmsNorm) return run_norm<EpilogueKind::kRmsNorm>(ctx, epilogue);
  run_norm<EpilogueKind::kLayerNorm>(ctx, epilogue);
}

}  // namespace tutti
