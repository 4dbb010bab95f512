#include "plan/make_work.hpp"

#include <algorithm>
#include <bit>

#include "algorithms/variants.hpp"
#include "plan/signature.hpp"

namespace tutti {
namespace {

/// 1 / `divisor` in the element type's bits; `divisor` is a power of two. Returns 1 for integer types.
std::uint64_t reciprocal(Arithmetic arithmetic, int divisor) {
  const float share = 1.0F / static_cast<float>(divisor);
  switch (arithmetic.element) {
    case Element::kFp8:
      return fp8_format(arithmetic.fp8).narrow(share);
    case Element::kHalf:
      return half_format().narrow(share);
    case Element::kBfloat16:
      return narrow_bfloat16(share);
    case Element::kFloat:
      return bits_of(share);
    case Element::kDouble:
      return std::bit_cast<std::uint64_t>(1.0 / divisor);
    default:
      return 1;
  }
}

/// An average is a sum followed by a division. To keep the sum from overflowing, floats wider than fp8 are
/// first scaled by a power of two, which is exact. If `ranks` is a power of two, no division remains. An fp32
/// sum of fp8 values cannot overflow, so those are scaled only to save the division.
void make_average(Work& work, int ranks) {
  constexpr int kMaxFp8Scale = 64;  // its reciprocal is the least normal number of E4M3
  const Element element = work.arithmetic.element;
  const auto power_of_two = static_cast<int>(std::bit_ceil(static_cast<unsigned>(ranks)));
  const bool scaled =
      element == Element::kFp8 ? ranks == power_of_two && ranks <= kMaxFp8Scale : !is_integer(element);
  const int scale = scaled ? power_of_two : 1;
  work.weight = reciprocal(work.arithmetic, scale);
  if (scale != ranks)
    work.arithmetic.divisor = static_cast<std::uint16_t>(scaled ? 65536 / scale * ranks : ranks);
}

Operator operator_of(ncclRedOp_t op) {
  if (op == ncclSum || quantized_bits(op) != 0) return Operator::kSum;
  if (op == ncclProd) return Operator::kProduct;
  return op == ncclMax || op == ncclMin ? Operator::kMinMax : Operator::kWeightedSum;
}

Arithmetic arithmetic_of(const MachineModel& machine, ncclDataType_t type, ncclRedOp_t op) {
  return {.element = kDataTypes.at(type).element,
          .op = operator_of(op),
          .is_signed = kDataTypes.at(type).is_signed,
          .maximum = op == ncclMax,
          .weights_differ = op == kPreMulSum,
          .fp8 = fp8_encoding(type, machine.fnuz)};
}

/// The value for Work::shares_slots: whether the call sends several peers the same data, and can do so once.
bool shares_slots(const MachineModel& machine, Kind kind, Variant variant) {
  if (!machine.all_through_host || machine.base_layout.ranks() <= 2 || only_root_has_output(kind))
    return false;
  return variant == Variant::kTwoShotBulk ||
         (variant == Variant::kOneShotBulk && (kind == Kind::kAllGather || kind == Kind::kBroadcast));
}

}  // namespace

Fp8 fp8_encoding(ncclDataType_t type, bool fnuz) {
  if (type == ncclFloat8e5m2) return fnuz ? Fp8::kE5M2Fnuz : Fp8::kE5M2;
  return fnuz && type == ncclFloat8e4m3 ? Fp8::kE4M3Fnuz : Fp8::kE4M3;
}

Work make_work(const MachineModel& machine, const Collective& call, const Plan& plan) {
  const DataType& type = kDataTypes.at(call.type);
  Work work{.in = call.in,
            .out = call.out,
            .bytes = call.bytes(),
            .signature = signature_of(call),
            .weight = call.reduction.op == kPreMulSum ? call.reduction.scalar : 0,
            .weight_address = call.reduction.scalar_address,
            .piece = plan.piece,
            .root = call.root,
            .arithmetic = {.fp8 = fp8_encoding(call.type, machine.fnuz)},
            .kind = call.kind,
            .variant = plan.variant,
            .element_bytes = type.bytes,
            .shares_slots = shares_slots(machine, call.kind, plan.variant)};
  if (!reduces(call.kind)) return work;

  work.arithmetic = arithmetic_of(machine, call.type, call.reduction.op);
  if (call.reduction.op == ncclAvg) make_average(work, machine.base_layout.ranks());
  work.fp32_partials = needs_fp32_partials(work);
  if (work.fp32_partials)
    work.piece = std::min(work.piece, machine.neighbour_layout().slots().fifo / 4 * type.bytes);
  work.pipelined_pieces = static_cast<std::uint16_t>(
      std::min<std::uint64_t>(ceil_div(plan.chunks_per_block * plan.piece, work.piece), UINT16_MAX));
  return work;
}

Epilogue make_bias_epilogue(const MachineModel& machine, const Collective& call) {
  const ncclRedOp_t op =
      operator_of(call.reduction.op) == Operator::kWeightedSum ? ncclSum : call.reduction.op;
  return {.sum = call.out,
          .out = call.out,
          .bias = call.bias,
          .rows = call.bytes(),
          .row_bytes = 1,
          .arithmetic = arithmetic_of(machine, call.type, op),
          .kind = EpilogueKind::kBias};
}

bool gains_from_zero_copy(const Work& work, int ranks, Grid grid) {
  const bool split = has_part_per_rank(work.kind);
  // In a gather or a scatter, only the root has the whole buffer to copy.
  const std::uint64_t min_bytes_per_block = std::uint64_t{split && has_root(work.kind) ? 384U : 96U} * kKiB;
  return work.bytes * static_cast<std::uint64_t>(split ? ranks : 1) >= grid.blocks * min_bytes_per_block;
}

void add_offers(Work& work, int rank, int ranks, const FindRegisteredRange& find) {
  if (ranks == 1 || family_of(work.variant) != KernelFamily::kSimple) return;
  if (work.kind == Kind::kAllToAll && work.in == work.out) return;
  if (reads_peer_input(work.kind)) {  // the reduce loop handles only whole, aligned packs
    const auto in = reinterpret_cast<std::uintptr_t>(work.has_input(rank) ? work.in : nullptr);
    const auto out = reinterpret_cast<std::uintptr_t>(work.has_output(rank) ? work.out : nullptr);
    if (work.bytes % 64 != 0 || (in | out) % 16 != 0) return;
  }

  const auto offer = [&](bool needed, const std::byte* buffer, bool split) {
    return needed ? find(buffer, work.bytes * static_cast<std::uint64_t>(split ? ranks : 1))
                  : RegisteredRange{};
  };
  // In a gather, a rank without an output has nothing that peers need. It offers if its input is registered,
  // as a guess that the root will offer too.
  const bool in_counts = work.has_input(rank) && (reads_peer_input(work.kind) || !work.has_output(rank));
  const auto in = offer(in_counts, work.in, input_has_part_per_rank(work.kind));
  const auto out = offer(writes_peer_output(work.kind) && work.has_output(rank), work.out,
                         output_has_part_per_rank(work.kind));
  if (!in || !out) return;
  work.offers_zero_copy = true;
  work.in_offer = *in;
  work.out_offer = *out;
}

}  // namespace tutti
