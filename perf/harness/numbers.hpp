// The reference arithmetic. It shares no code with the library: narrow floats are decoded from their
// definition, and rounded by searching the table of all their values.
#pragma once

#include <rccl/rccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace tutti::harness {

/// An element's bits, in the low end of a word.
using Bits = std::uint64_t;

/// Stands for an operator made by ncclRedOpCreatePreMulSum.
inline constexpr ncclRedOp_t kMulSum = ncclNumOps;

// By enum value, as rccl-tests spells them.
inline constexpr std::array<std::string_view, ncclNumTypes> kTypeNames{
    "int8", "uint8", "int32",  "uint32",   "int64",    "uint64",
    "half", "float", "double", "bfloat16", "fp8_e4m3", "fp8_e5m2"};
inline constexpr std::array<std::string_view, kMulSum + 1> kOpNames{"sum", "prod", "max",
                                                                    "min", "avg",  "mulsum"};

class Numbers {
 public:
  /// `fnuz` picks the fp8 encodings of older AMD GPUs.
  Numbers(ncclDataType_t type, bool fnuz);

  [[nodiscard]] ncclDataType_t type() const { return type_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool is_float() const { return type_ >= ncclFloat16; }
  /// Whole numbers up to 2^digits are exact.
  [[nodiscard]] int digits() const { return digits_; }

  [[nodiscard]] double decode(Bits bits) const;
  /// Floats round to nearest even, and fp8 saturates. Integers wrap.
  [[nodiscard]] Bits encode(double value) const;

  [[nodiscard]] Bits load(const std::byte* elements, std::size_t index) const;
  void store(std::byte* elements, std::size_t index, Bits bits) const;

  /// The reference result of `op` on one input per rank: accumulated in rank order, in at least fp32, and
  /// rounded once. `scalars` holds each rank's factor for kMulSum.
  [[nodiscard]] Bits reduce(ncclRedOp_t op, std::span<const Bits> inputs,
                            std::span<const Bits> scalars) const;

 private:
  void tabulate(int mantissa_bits, int bias, std::size_t finite_codes);
  [[nodiscard]] Bits sign_bit() const { return Bits{1} << (8 * size_ - 1); }
  [[nodiscard]] Bits truncate(Bits bits) const { return bits & (sign_bit() | (sign_bit() - 1)); }
  [[nodiscard]] std::int64_t as_signed(Bits bits) const;
  [[nodiscard]] bool is_signed() const {
    return type_ == ncclInt8 || type_ == ncclInt32 || type_ == ncclInt64;
  }
  [[nodiscard]] Bits reduce_integers(ncclRedOp_t op, std::span<const Bits> inputs,
                                     std::span<const Bits> scalars) const;
  template <class Real>
  [[nodiscard]] Bits reduce_reals(ncclRedOp_t op, std::span<const Bits> inputs,
                                  std::span<const Bits> scalars) const;

  ncclDataType_t type_;
  std::size_t size_;
  int digits_;
  bool fnuz_;
  bool has_infinity_ = false;
  std::vector<double> magnitudes_;  ///< a narrow float's finite non-negative values, indexed by code
};

}  // namespace tutti::harness
