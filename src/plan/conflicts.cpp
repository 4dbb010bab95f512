#include "plan/conflicts.hpp"

#include <algorithm>

namespace tutti {
namespace {

struct Access {
  std::uintptr_t begin;
  std::uintptr_t end;
  std::size_t call;
  bool writes;
};

std::vector<Access> list_accesses(std::span<const GroupedCall> calls) {
  std::vector<Access> accesses;
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const auto add = [&](const std::byte* buffer, std::uint64_t bytes, bool writes) {
      const auto begin = reinterpret_cast<std::uintptr_t>(buffer);
      if (buffer != nullptr && bytes != 0) accesses.push_back({begin, begin + bytes, index, writes});
    };
    const GroupedCall& call = calls[index];
    if (const auto* message = std::get_if<Message>(call.operation)) {
      add(message->in, message->bytes, false);
      add(message->out, message->bytes, true);
    } else if (const auto* put = std::get_if<OneSided>(call.operation)) {
      add(put->from, put->bytes, false);
      add(put->to, put->bytes, true);
      for (const std::span<std::byte> window : call.windows) add(window.data(), window.size(), true);
    } else if (const auto* collective = std::get_if<Collective>(call.operation)) {
      const Kind kind = collective->kind;
      const auto total_bytes = [&](bool split) { return collective->bytes() * (split ? call.ranks : 1); };
      if (has_input(kind, collective->root, call.rank))
        add(collective->in, total_bytes(input_has_part_per_rank(kind)), false);
      if (has_output(kind, collective->root, call.rank))
        add(collective->out, total_bytes(output_has_part_per_rank(kind)), true);
      add(collective->bias, collective->bytes(), false);
      add(collective->reduction.scalar_address, kDataTypes.at(collective->type).bytes, false);
    }
  }
  return accesses;
}

/// A wait for signals blocks only later collectives and messages, so all ranks may call it before their puts.
bool order_matters(const GroupedCall& earlier, const GroupedCall& later) {
  if (is_wait(*later.operation) ||
      (is_wait(*earlier.operation) && std::holds_alternative<OneSided>(*later.operation)))
    return false;
  if (earlier.communicator == later.communicator)
    return !is_collective(*earlier.operation) || !is_collective(*later.operation);
  return earlier.stream == later.stream && earlier.comm_hash != later.comm_hash;
}

}  // namespace

std::vector<Conflict> find_conflicts(std::span<const GroupedCall> calls) {
  const auto is_same_comm_collective = [&](const GroupedCall& call) {
    return is_collective(*call.operation) && call.comm_hash == calls[0].comm_hash;
  };
  if (calls.size() < 2 || std::ranges::all_of(calls, is_same_comm_collective)) return {};

  std::vector<Access> accesses = list_accesses(calls);
  std::ranges::sort(accesses, {}, &Access::begin);
  std::vector<Conflict> conflicts;
  std::vector<Access> reads;  // earlier accesses that may still overlap the next one
  std::vector<Access> writes;
  for (const Access& access : accesses) {
    const auto compare_with = [&](std::vector<Access>& others) {
      std::erase_if(others, [&](const Access& other) { return other.end <= access.begin; });
      for (const Access& other : others) {
        const Access& earlier = other.call < access.call ? other : access;
        const std::size_t later = std::max(other.call, access.call);
        if (later != earlier.call && order_matters(calls[earlier.call], calls[later]))
          conflicts.push_back({later, earlier.call, earlier.writes});
      }
    };
    compare_with(writes);
    if (access.writes) compare_with(reads);
    (access.writes ? writes : reads).push_back(access);
  }
  std::ranges::sort(conflicts);
  return conflicts;
}

}  // namespace tutti
