#include "api/checks.hpp"

#include "support/error.hpp"
#include "support/spans.hpp"

namespace tutti::api {

const DataType& checked_type(ncclDataType_t type) {
  if (static_cast<unsigned>(type) >= ncclNumTypes) {
    fail(ncclInvalidArgument, "datatype {} is not one of 0 to {}", static_cast<int>(type), ncclNumTypes - 1);
  }
  return kDataTypes.at(type);
}

void check_rank(std::string_view name, int rank, int ranks) {
  if (rank < 0 || rank >= ranks) {
    fail(ncclInvalidArgument, "{} {} is not one of the ranks 0 to {}", name, rank, ranks - 1);
  }
}

void check_flags(std::string_view name, int flags, int known) {
  if ((flags & ~known) == 0) return;
  if (known == 0) fail(ncclInvalidArgument, "{} is {}, not 0", name, flags);
  fail(ncclInvalidArgument, "{} is {}, not from 0 to {}", name, flags, known);
}

std::uint64_t checked_bytes(std::size_t count, const DataType& type, int parts) {
  constexpr std::uint64_t kAddressSpace = std::uint64_t{1} << 47;
  const std::uint64_t bytes = count * type.bytes * static_cast<std::uint64_t>(parts);
  if (count > kAddressSpace || bytes > kAddressSpace) {
    fail(ncclInvalidArgument, "{} elements of {} are more than any memory holds; is the count negative?",
         count, type.name);
  }
  return bytes;
}

void check_buffer(std::string_view name, const void* buffer, std::uint64_t bytes) {
  if (buffer == nullptr && bytes != 0) fail(ncclInvalidArgument, "{} is NULL but the count is not 0", name);
}

Aliasing check_buffers(const Collective& call, int rank, int ranks) {
  const bool split_in = input_has_part_per_rank(call.kind);
  const bool split_out = output_has_part_per_rank(call.kind);
  const DataType& type = checked_type(call.type);
  const std::uint64_t in_bytes =
      has_input(call.kind, call.root, rank) ? checked_bytes(call.count, type, split_in ? ranks : 1) : 0;
  const std::uint64_t out_bytes =
      has_output(call.kind, call.root, rank) ? checked_bytes(call.count, type, split_out ? ranks : 1) : 0;
  check_buffer("sendbuff", call.in, in_bytes);
  check_buffer("recvbuff", call.out, out_bytes);
  if (in_bytes == 0 || out_bytes == 0) return Aliasing::kNoneOrInPlace;

  const auto in = reinterpret_cast<std::uintptr_t>(call.in);
  const auto out = reinterpret_cast<std::uintptr_t>(call.out);
  if (call.bias != nullptr && buffers_overlap(call.bias, out_bytes, call.out, out_bytes))
    fail(ncclInvalidArgument, "acc and recvbuff overlap");
  const std::uint64_t own_part = static_cast<std::uint64_t>(rank) * call.bytes();
  const bool in_place = in + (split_in ? own_part : 0) == out + (split_out ? own_part : 0);
  return !in_place && buffers_overlap(call.in, in_bytes, call.out, out_bytes) ? Aliasing::kOther
                                                                              : Aliasing::kNoneOrInPlace;
}

}  // namespace tutti::api
