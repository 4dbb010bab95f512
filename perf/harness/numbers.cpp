#include "harness/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tutti::harness {
namespace {

constexpr std::array<std::size_t, ncclNumTypes> kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
constexpr std::array<int, ncclNumTypes> kDigits{6, 7, 30, 31, 62, 63, 11, 24, 53, 8, 4, 3};

}  // namespace

Numbers::Numbers(ncclDataType_t type, bool fnuz)
    : type_(type), size_(kSizes.at(type)), digits_(kDigits.at(type)), fnuz_(fnuz && type >= ncclFloat8e4m3) {
  if (type == ncclFloat16) tabulate(10, 15, 0x7c00);
  if (type == ncclBfloat16) tabulate(7, 127, 0x7f80);
  if (type == ncclFloat8e4m3) tabulate(3, fnuz ? 8 : 7, fnuz ? 0x80 : 0x7f);
  if (type == ncclFloat8e5m2) tabulate(2, fnuz ? 16 : 15, fnuz ? 0x80 : 0x7c);
  has_infinity_ = !fnuz_ && type != ncclFloat8e4m3;
}

void Numbers::tabulate(int mantissa_bits, int bias, std::size_t finite_codes) {
  const int one = 1 << mantissa_bits;
  for (int code = 0; magnitudes_.size() < finite_codes; ++code) {
    const int exponent = code / one;
    const int significand = code % one + (exponent > 0 ? one : 0);
    magnitudes_.push_back(std::ldexp(significand, std::max(exponent, 1) - bias - mantissa_bits));
  }
}

std::int64_t Numbers::as_signed(Bits bits) const {
  return static_cast<std::int64_t>((truncate(bits) ^ sign_bit()) - sign_bit());
}

double Numbers::decode(Bits bits) const {
  if (!is_float()) return is_signed() ? static_cast<double>(as_signed(bits)) : static_cast<double>(bits);
  if (type_ == ncclFloat32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (type_ == ncclFloat64) return std::bit_cast<double>(bits);

  const Bits code = bits & ~sign_bit();
  double magnitude = std::numeric_limits<double>::quiet_NaN();
  if (code < magnitudes_.size() && !(fnuz_ && bits == sign_bit())) magnitude = magnitudes_[code];
  if (code == magnitudes_.size() && has_infinity_) magnitude = std::numeric_limits<double>::infinity();
  return (bits & sign_bit()) != 0 ? -magnitude : magnitude;
}

Bits Numbers::encode(double value) const {
  if (!is_float()) return truncate(static_cast<Bits>(static_cast<std::int64_t>(value)));
  if (type_ == ncclFloat32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (type_ == ncclFloat64) return std::bit_cast<Bits>(value);
  if (std::isnan(value)) return fnuz_ ? sign_bit() : sign_bit() - 1;

  const double magnitude = std::abs(value);
  const Bits count = magnitudes_.size();
  auto code = static_cast<Bits>(std::ranges::lower_bound(magnitudes_, magnitude) - magnitudes_.begin());
  if (code > 0) {
    // Above the largest finite value, round as if the next value were one more step away.
    const double below = magnitudes_[code - 1];
    const double above = code < count ? magnitudes_[code] : 2 * below - magnitudes_[code - 2];
    const double middle = (below + above) / 2;
    if (magnitude < middle || (magnitude == middle && code % 2 == 1)) --code;
  }
  if (code == count && size_ == 1 && !(has_infinity_ && std::isinf(value))) --code;
  return std::signbit(value) && !(fnuz_ && code == 0) ? code | sign_bit() : code;
}

Bits Numbers::load(const std::byte* elements, std::size_t index) const {
  Bits bits = 0;
  std::memcpy(&bits, elements + index * size_, size_);
  return bits;
}

void Numbers::store(std::byte* elements, std::size_t index, Bits bits) const {
  std::memcpy(elements + index * size_, &bits, size_);
}

Bits Numbers::reduce(ncclRedOp_t op, std::span<const Bits> inputs, std::span<const Bits> scalars) const {
  if (!is_float()) return reduce_integers(op, inputs, scalars);
  if (type_ == ncclFloat64) return reduce_reals<double>(op, inputs, scalars);
  return reduce_reals<float>(op, inputs, scalars);
}

Bits Numbers::reduce_integers(ncclRedOp_t op, std::span<const Bits> inputs,
                              std::span<const Bits> scalars) const {
  const auto less = [&](Bits a, Bits b) { return is_signed() ? as_signed(a) < as_signed(b) : a < b; };
  if (op == ncclMin) return std::ranges::min(inputs, less);
  if (op == ncclMax) return std::ranges::max(inputs, less);

  Bits total = op == ncclProd ? 1 : 0;
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    const Bits term = op == kMulSum ? inputs[rank] * scalars[rank] : inputs[rank];
    total = truncate(op == ncclProd ? total * term : total + term);
  }
  if (op != ncclAvg) return total;
  return is_signed() ? truncate(static_cast<Bits>(as_signed(total) / std::ssize(inputs)))
                     : total / inputs.size();
}

template <class Real>
Bits Numbers::reduce_reals(ncclRedOp_t op, std::span<const Bits> inputs,
                           std::span<const Bits> scalars) const {
  // An average is scaled down by a power of two, so that its sum cannot overflow.
  const auto scale = static_cast<Real>(op == ncclAvg ? std::bit_ceil(inputs.size()) : 1);
  const auto term = [&](std::size_t rank) {
    const auto value = static_cast<Real>(decode(inputs[rank]));
    return op == kMulSum ? value * static_cast<Real>(decode(scalars[rank])) : value / scale;
  };

  Real total = term(0);
  for (std::size_t rank = 1; rank < inputs.size(); ++rank) {
    const Real value = term(rank);
    if (op == ncclMin || op == ncclMax) {
      if (std::isnan(total) || (op == ncclMin ? value < total : value > total)) total = value;
    } else {
      total = op == ncclProd ? total * value : total + value;
    }
  }
  return encode(op == ncclAvg ? total / (static_cast<Real>(inputs.size()) / scale) : total);
}

}  // namespace tutti::harness
