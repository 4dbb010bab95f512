#include "comm/group_launch.hpp"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "comm/group_part.hpp"

namespace tutti {
namespace {

GroupPart& part_of(std::vector<GroupPart>& parts, Communicator* communicator) {
  const auto found = std::ranges::find(parts, communicator, &GroupPart::communicator);
  return found != parts.end() ? *found : parts.emplace_back(communicator);
}

bool uses_stream(const GroupPart& part, backend::Stream stream) {
  return std::ranges::find(part.streams, stream) != part.streams.end();
}

/// Whether `part` must run concurrently with `other`, and so cannot share a stream with it.
/// Collectives of different communicators may share one: all ranks order them alike, and they might
/// not fit the device at once.
bool must_run_concurrently(const GroupPart& part, const GroupPart& other) {
  return part.communicator->comm_hash() == other.communicator->comm_hash() || part.has_messages() ||
         part.has_waits;
}

backend::Stream choose_launch_stream(const GroupPart& part, std::span<const GroupPart> parts) {
  const backend::Stream first = part.streams.front();
  const auto blocks_stream = [&](const GroupPart& other) {
    if (&other == &part) return false;
    if (backend::blocks_caller(first)) return true;
    return must_run_concurrently(part, other) && uses_stream(other, first);
  };
  const bool use_own_stream =
      part.communicator->contends_for(first) || std::ranges::any_of(parts, blocks_stream);
  return use_own_stream ? part.communicator->own_stream() : first;
}

std::vector<GroupPart> make_group_parts(std::span<const Call> calls) {
  std::vector<GroupPart> parts;
  std::vector<GroupedCall> grouped;
  grouped.reserve(calls.size());
  for (const Call& call : calls) {
    const Communicator& communicator = *call.communicator;
    GroupPart& part = part_of(parts, call.communicator.get());
    if (!uses_stream(part, call.stream)) part.streams.push_back(call.stream);
    if (const auto* collective = std::get_if<Collective>(&call.operation))
      part.collectives.push_back(collective);
    grouped.push_back({&call.operation, static_cast<std::size_t>(&part - parts.data()),
                       communicator.comm_hash(), communicator.rank(), communicator.ranks(), call.stream});
    if (is_wait(call.operation)) {
      part.has_waits = true;
      if (calls.size() > 1) grouped.back().windows = call.communicator->registry().windows();
    }
  }
  std::vector<GroupPlan> plans = plan_group(grouped, parts.size());
  for (GroupPart& part : parts) {
    part.communicator->throw_if_stopped();
    part.prepare(std::move(plans[&part - parts.data()]));
    part.launch_stream = choose_launch_stream(part, parts);
  }
  return parts;
}

template <class Body>
void for_each_other_stream(std::span<const GroupPart> parts, Body body) {
  for (const GroupPart& part : parts) {
    for (backend::Stream stream : part.streams) {
      if (stream != part.launch_stream) body(*part.communicator, part.launch_stream, stream);
    }
  }
}

/// Consecutive collectives of one communicator, with no other communicator's in between. Each rank numbers
/// its collectives in the group from 0, and the segment holds those in [begin, end).
struct CollectiveSegment {
  std::uint64_t comm_hash;
  std::size_t begin;
  std::size_t end;
};

std::vector<CollectiveSegment> find_collective_segments(std::span<const Call> calls,
                                                        std::vector<GroupPart>& parts) {
  std::vector<CollectiveSegment> segments;
  std::vector<std::size_t> made(parts.size());
  for (const Call& call : calls) {
    if (!is_collective(call.operation)) continue;
    const std::size_t number = made[&part_of(parts, call.communicator.get()) - parts.data()]++;
    const std::uint64_t comm_hash = call.communicator->comm_hash();
    const auto latest =
        std::ranges::find(segments.rbegin(), segments.rend(), comm_hash, &CollectiveSegment::comm_hash);
    if (latest != segments.rend() && number < latest->end) continue;  // placed by another rank's call
    if (segments.empty() || segments.back().comm_hash != comm_hash)
      segments.push_back({comm_hash, number, number});
    ++segments.back().end;
  }
  return segments;
}

std::vector<GroupPart*> ranks_in(const CollectiveSegment& segment, std::vector<GroupPart>& parts) {
  std::vector<GroupPart*> ranks;
  for (GroupPart& part : parts) {
    if (part.communicator->comm_hash() == segment.comm_hash && part.collectives.size() > segment.begin)
      ranks.push_back(&part);
  }
  return ranks;
}

/// Whether `ranks` are all the ranks of their communicator, and some share a device. They may then fill that
/// device: two such communicators running concurrently could each get a part of it and deadlock.
bool may_fill_device(std::span<GroupPart* const> ranks) {
  const auto shares_device = [](const GroupPart* part) {
    return part->communicator->has_local_peer_on_device();
  };
  return std::ssize(ranks) == ranks.front()->communicator->ranks() &&
         std::ranges::any_of(ranks, shares_device);
}

/// Makes the launch streams of `later` wait for those of `earlier` on the same device.
void order_ranks_after(std::span<GroupPart* const> earlier, std::span<GroupPart* const> later) {
  if (earlier.empty() ||
      earlier.front()->communicator->comm_hash() == later.front()->communicator->comm_hash())
    return;
  for (const GroupPart* first : earlier) {
    for (const GroupPart* second : later) {
      if (first->communicator->device() != second->communicator->device()) continue;
      first->communicator->launcher().add_dependency(first->launch_stream, second->launch_stream);
    }
  }
}

void launch_collectives(std::span<const Call> calls, std::vector<GroupPart>& parts) {
  std::vector<GroupPart*> previous;
  for (const CollectiveSegment& segment : find_collective_segments(calls, parts)) {
    const std::vector<GroupPart*> ranks = ranks_in(segment, parts);
    if (may_fill_device(ranks)) order_ranks_after(std::exchange(previous, ranks), ranks);
    // Keep the ranks in lockstep: one that ran ahead could fill a queue with kernels that wait for peers.
    for (std::size_t number = segment.begin; number < segment.end; ++number) {
      for (GroupPart* part : ranks) {
        const std::size_t end = std::min(segment.end, part->collectives.size());
        if (part->launched_collectives() == number && number != end) part->launch_collectives(end, parts);
      }
    }
  }
}

}  // namespace

double predict_group_time(std::span<const Call> calls) {
  struct Load {
    double time = 0;
    std::vector<Message> messages;
  };
  std::map<const Communicator*, Load> loads;
  for (const Call& call : calls) {
    call.communicator->throw_if_stopped();
    const MachineModel& machine = call.communicator->machine();
    Load& load = loads[call.communicator.get()];
    if (const auto* message = std::get_if<Message>(&call.operation)) load.messages.push_back(*message);
    if (const auto* collective = std::get_if<Collective>(&call.operation))
      load.time += plan_collective(machine, collective->kind, collective->bytes()).microseconds;
    if (const auto* one_sided = std::get_if<OneSided>(&call.operation))
      load.time += predict_transfers_time(machine, std::array{Message{.bytes = one_sided->bytes}});
  }
  double longest = 0;
  for (const auto& [communicator, load] : loads)
    longest = std::max(longest, load.time + predict_transfers_time(communicator->machine(), load.messages));
  return longest;
}

void launch_calls(std::span<const Call> calls) {
  std::vector<GroupPart> parts = make_group_parts(calls);
  for (const Call& call : calls) {
    std::visit([&](const auto& operation) { call.communicator->flight_recorder().record(operation); },
               call.operation);
  }

  for_each_other_stream(
      parts, [](Communicator& communicator, backend::Stream launch_stream, backend::Stream stream) {
        communicator.launcher().add_dependency(stream, launch_stream);
      });
  for (GroupPart& part : parts) part.open_stage(parts);  // puts never wait, so they go first
  launch_collectives(calls, parts);
  for (GroupPart& part : parts) part.launch_rest(parts);
  for_each_other_stream(
      parts, [](Communicator& communicator, backend::Stream launch_stream, backend::Stream stream) {
        // A wait in a queue that ranks share could block the other rank's kernel, which this rank's kernel
        // needs. So for such a stream the calling thread waits instead.
        if (communicator.contends_for(stream)) {
          communicator.launcher().drain();
        } else {
          communicator.launcher().add_dependency(launch_stream, stream);
        }
      });

  for (const GroupPart& part : parts) part.communicator->throw_if_stopped();
}

}  // namespace tutti
