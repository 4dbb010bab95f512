// Communication calls after argument checks and before planning, with the names of
// types, kinds and operators.
#pragma once

#include <rccl/rccl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>

#include "layout/work.hpp"

namespace tutti {

constexpr bool is_integer(Element element) {
  return element == Element::kU8 || element == Element::kU32 || element == Element::kU64;
}

struct DataType {
  std::string_view name;
  std::uint8_t bytes;
  Element element;
  bool is_signed;  ///< true only for signed integers
};

inline constexpr std::array<DataType, ncclNumTypes> kDataTypes{{
    {"int8", 1, Element::kU8, true},
    {"uint8", 1, Element::kU8, false},
    {"int32", 4, Element::kU32, true},
    {"uint32", 4, Element::kU32, false},
    {"int64", 8, Element::kU64, true},
    {"uint64", 8, Element::kU64, false},
    {"half", 2, Element::kHalf, false},
    {"float", 4, Element::kFloat, false},
    {"double", 8, Element::kDouble, false},
    {"bfloat16", 2, Element::kBfloat16, false},
    {"fp8_e4m3", 1, Element::kFp8, false},
    {"fp8_e5m2", 1, Element::kFp8, false},
}};

inline constexpr std::array<std::string_view, 8> kKindNames{
    "AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce", "Gather", "Scatter", "AllToAll"};

/// Stands for every operator that ncclRedOpCreatePreMulSum makes.
inline constexpr ncclRedOp_t kPreMulSum = ncclNumOps;

/// The operators of tuttiAllReduceQuantized.
inline constexpr auto kSumIn8Bits = static_cast<ncclRedOp_t>(kPreMulSum + 1);
inline constexpr auto kSumIn4Bits = static_cast<ncclRedOp_t>(kPreMulSum + 2);

/// 0 for all other operators.
constexpr std::uint32_t quantized_bits(ncclRedOp_t op) {
  if (op == kSumIn8Bits) return 8;
  return op == kSumIn4Bits ? 4 : 0;
}

inline constexpr std::array<std::string_view, kSumIn4Bits + 1> kOperatorNames{
    "sum", "prod", "max", "min", "avg", "premulsum", "sum in 8 bits", "sum in 4 bits"};

constexpr std::string_view name_of(Kind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

struct Reduction {
  ncclRedOp_t op = ncclSum;
  std::uint64_t scalar = 0;                   ///< the PreMulSum factor, in the element type's bits
  const std::byte* scalar_address = nullptr;  ///< if set, the factor is read from this device address
};

struct Collective {
  Kind kind = Kind::kAllReduce;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::size_t count = 0;
  ncclDataType_t type = ncclFloat;
  Reduction reduction;
  int root = 0;
  const std::byte* bias = nullptr;
  /// Limits the grid to leave room for other work; 0 is no limit. Not allowed for collectives with a root.
  std::uint32_t max_blocks = 0;

  [[nodiscard]] constexpr std::uint64_t bytes() const { return count * kDataTypes.at(type).bytes; }

  /// Whether the result's bits depend on the order in which the ranks' inputs are reduced. Sums and products
  /// of floats are rounded on the way, and their minimum or maximum is the first of +0 and -0.
  [[nodiscard]] constexpr bool depends_on_order() const {
    return reduces(kind) && !is_integer(kDataTypes.at(type).element);
  }
};

/// A send or a receive.
struct Message {
  Transfer::Role role = Transfer::Role::kSend;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::uint64_t bytes = 0;
  int peer = 0;
  ncclDataType_t type = ncclUint8;
  StageRange stages{};  ///< the stages of its group in which it may move
  bool in_all_to_all = false;
};

/// A signal (preceded by a put if `bytes` is not 0), or a wait for signals.
struct OneSided {
  Signal signal;
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::uint64_t bytes = 0;
};

using Operation = std::variant<Collective, Message, OneSided>;

inline bool is_collective(const Operation& operation) {
  return std::holds_alternative<Collective>(operation);
}

/// Whether `operation` is a wait for signals.
inline bool is_wait(const Operation& operation) {
  const auto* one_sided = std::get_if<OneSided>(&operation);
  return one_sided != nullptr && one_sided->signal.wait_count != 0;
}

}  // namespace tutti
