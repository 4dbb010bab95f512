// Checks of arguments. Each throws ncclInvalidArgument with a sentence that names the argument.
#pragma once

#include <rccl/rccl.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "plan/operation.hpp"

namespace tutti::api {

const DataType& checked_type(ncclDataType_t type);

void check_rank(std::string_view name, int rank, int ranks);

/// `flags` may have no bit outside `known`.
void check_flags(std::string_view name, int flags, int known);

/// The size of `parts` times `count` elements.
std::uint64_t checked_bytes(std::size_t count, const DataType& type, int parts = 1);

void check_buffer(std::string_view name, const void* buffer, std::uint64_t bytes);

enum class Aliasing : std::uint8_t { kNoneOrInPlace, kOther };

/// The buffers that `rank` uses in the call must not be NULL. Returns how the input and the output overlap.
[[nodiscard]] Aliasing check_buffers(const Collective& call, int rank, int ranks);

/// A registration's handle is its serial number. A pointer too large for a serial maps to 0, which is unused.
template <class Opaque>
Opaque* handle_of(std::uint32_t serial) {
  return reinterpret_cast<Opaque*>(std::uintptr_t{serial});
}
inline std::uint32_t serial_of(const void* handle) {
  const auto number = reinterpret_cast<std::uintptr_t>(handle);
  return number <= UINT32_MAX ? static_cast<std::uint32_t>(number) : 0;
}

}  // namespace tutti::api
