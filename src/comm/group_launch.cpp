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

bool names(const GroupPart& part, backend::Stream stream) {
  return std::ranges::find(part.streams, stream) != part.streams.end();
}

/// Whether `part` must run beside `other`, and so cannot take turns with it on one stream. Collectives of
/// different jobs do take turns: they are ordered alike on all ranks, and might not fit the device at once.
bool interlock(const GroupPart& part, const GroupPart& other) {
  return part.communicator->comm_hash() == other.communicator->comm_hash() || part.has_messages() ||
         part.has_waits;
}

backend::Stream choose_launch_stream(const GroupPart& part, std::span<const GroupPart> parts) {
  const backend::Stream first = part.streams.front();
  const auto obstructs = [&](const GroupPart& other) {
    if (&other == &part) return false;
    if (backend::blocks_caller(first)) return true;
    return interlock(part, other) && names(other, first);
  };
  const bool divert = part.communicator->contends_for(first) || std::ranges::any_of(parts, obstructs);
  return divert ? part.communicator->own_stream() : first;
}

std::vector<GroupPart> divide(std::span<const Call> calls) {
  std::vector<GroupPart> parts;
  std::vector<GroupedCall> grouped;
  grouped.reserve(calls.size());
  for (const Call& call : calls) {
    const Communicator& communicator = *call.communicator;
    GroupPart& part = part_of(parts, call.communicator.get());
    if (!names(part, call.stream)) part.streams.push_back(call.stream);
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

/// Collectives of one job that no other job's come between: those that its ranks number from `begin` to
/// `end`.
struct Passage {
  std::uint64_t comm_hash;
  std::size_t begin;
  std::size_t end;
};

std::vector<Passage> find_passages(std::span<const Call> calls, std::vector<GroupPart>& parts) {
  std::vector<Passage> passages;
  std::vector<std::size_t> made(parts.size());
  for (const Call& call : calls) {
    if (!is_collective(call.operation)) continue;
    const std::size_t number = made[&part_of(parts, call.communicator.get()) - parts.data()]++;
    const std::uint64_t comm_hash = call.communicator->comm_hash();
    const auto latest = std::ranges::find(passages.rbegin(), passages.rend(), comm_hash, &Passage::comm_hash);
    if (latest != passages.rend() && number < latest->end) continue;  // a sibling's call has placed it
    if (passages.empty() || passages.back().comm_hash != comm_hash)
      passages.push_back({comm_hash, number, number});
    ++passages.back().end;
  }
  return passages;
}

std::vector<GroupPart*> ranks_in(const Passage& passage, std::vector<GroupPart>& parts) {
  std::vector<GroupPart*> ranks;
  for (GroupPart& part : parts) {
    if (part.communicator->comm_hash() == passage.comm_hash && part.collectives.size() > passage.begin)
      ranks.push_back(&part);
  }
  return ranks;
}

/// Whether these are all the ranks of their job, and some share a device. They may then fill that device:
/// two such jobs side by side could each get a part, and wait for the rest for ever.
bool fill_device(std::span<GroupPart* const> ranks) {
  const auto shares_device = [](const GroupPart* part) {
    return part->communicator->has_sibling_on_device();
  };
  return std::ssize(ranks) == ranks.front()->communicator->ranks() &&
         std::ranges::any_of(ranks, shares_device);
}

void put_behind(std::span<GroupPart* const> earlier, std::span<GroupPart* const> later) {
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
  std::vector<GroupPart*> filling;
  for (const Passage& passage : find_passages(calls, parts)) {
    const std::vector<GroupPart*> ranks = ranks_in(passage, parts);
    if (fill_device(ranks)) put_behind(std::exchange(filling, ranks), ranks);
    // The ranks keep abreast: one that ran ahead could fill a queue with kernels that wait for the others.
    for (std::size_t number = passage.begin; number < passage.end; ++number) {
      for (GroupPart* part : ranks) {
        const std::size_t end = std::min(passage.end, part->collectives.size());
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
  std::vector<GroupPart> parts = divide(calls);
  for (const Call& call : calls) {
    std::visit([&](const auto& operation) { call.communicator->flight_recorder().record(operation); },
               call.operation);
  }

  for_each_other_stream(
      parts, [](Communicator& communicator, backend::Stream launch_stream, backend::Stream stream) {
        communicator.launcher().add_dependency(stream, launch_stream);
      });
  for (GroupPart& part : parts) part.open_stage(parts);  // puts wait for nobody, so they go first
  launch_collectives(calls, parts);
  for (GroupPart& part : parts) part.launch_rest(parts);
  for_each_other_stream(
      parts, [](Communicator& communicator, backend::Stream launch_stream, backend::Stream stream) {
        // A wait in a queue that a sibling has yet to pass would hold up the very kernel
        // that it waits for. So there the calling thread waits instead.
        if (communicator.contends_for(stream)) {
          communicator.launcher().drain();
        } else {
          communicator.launcher().add_dependency(launch_stream, stream);
        }
      });

  for (const GroupPart& part : parts) part.communicator->throw_if_stopped();
}

}  // namespace tutti
