#include "api/aliasing.hpp"

namespace tutti::api {

std::vector<Operation> as_in_place(const Collective& call, int rank, int ranks) {
  // A copy is a message from the rank to itself. The group saves a send's buffer before it is overwritten.
  const auto send = [&](const std::byte* from) {
    return Message{.role = Transfer::Role::kSend, .in = from, .bytes = call.bytes(), .peer = rank};
  };
  const auto receive = [&](std::byte* to) {
    return Message{
        .role = Transfer::Role::kReceive, .out = to, .bytes = call.bytes(), .peer = rank, .type = call.type};
  };
  const std::uint64_t own_part = static_cast<std::uint64_t>(rank) * call.bytes();
  Collective in_place = call;

  if (input_has_part_per_rank(call.kind) && !output_has_part_per_rank(call.kind)) {
    // The result lands in this rank's part of the input, which gets its old contents back afterwards.
    in_place.out = const_cast<std::byte*>(call.in) + own_part;
    return {send(in_place.out), in_place, send(in_place.out), receive(in_place.out), receive(call.out)};
  }
  std::byte* const moved =
      call.out + (output_has_part_per_rank(call.kind) && !input_has_part_per_rank(call.kind) ? own_part : 0);
  in_place.in = moved;
  Message from = send(call.in);
  Message to = receive(moved);
  if (input_has_part_per_rank(call.kind))
    from.bytes = to.bytes = call.bytes() * static_cast<std::uint64_t>(ranks);
  return {from, to, in_place};
}

}  // namespace tutti::api
