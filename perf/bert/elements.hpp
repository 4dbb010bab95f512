// The three types that the model runs in, and their conversions on the host.
#pragma once

#include <rccl/rccl.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "harness/numbers.hpp"

namespace tutti::bert {

enum class Type : std::uint8_t { kFloat = ncclFloat32, kHalf = ncclFloat16, kBfloat16 = ncclBfloat16 };

constexpr std::size_t size_of(Type type) { return type == Type::kFloat ? 4 : 2; }
constexpr std::string_view name_of(Type type) { return harness::kTypeNames[static_cast<std::size_t>(type)]; }

// The elements need no alignment.
void widen(Type type, const std::byte* elements, std::span<float> values);
void narrow(Type type, std::span<const float> values, std::byte* elements);

std::vector<float> widened(Type type, const std::byte* elements, std::size_t count);
std::vector<std::byte> narrowed(Type type, std::span<const float> values);

}  // namespace tutti::bert
