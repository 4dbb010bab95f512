#include "comm/group_launch.hpp"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "comm/communicator_calls.hpp"

namespace tutti {
namespace {

CommunicatorCalls& calls_of(std::vector<CommunicatorCalls>& by_comm, Communicator* communicator) {
  const auto found = std::ranges::find(by_comm, communicator, &CommunicatorCalls::communicator);
  return found != by_comm.end() ? *found : by_comm.emplace_back(communicator);
}

bool uses_stream(const CommunicatorCalls& comm_calls, backend::Stream stream) {
  return std::ranges::find(comm_calls.streams, stream) != comm_calls.streams.end();
}

/// Whether `comm_calls` must run concurrently with `other`, and so cannot share a stream with it.
/// Collectives of different communicators may share one: all ranks order them alike, and they might
/// not fit the device at once.
bool must_run_concurrently(const CommunicatorCalls& comm_calls, const CommunicatorCalls& other) {
  return comm_calls.communicator->comm_hash() == other.communicator->comm_hash() ||
         comm_calls.has_messages() || comm_calls.has_waits;
}

backend::Stream choose_launch_stream(const CommunicatorCalls& comm_calls,
                                     std::span<const CommunicatorCalls> by_comm) {
  const backend::Stream first = comm_calls.streams.front();
  const auto blocks_stream = [&](const CommunicatorCalls& other) {
    if (&other == &comm_calls) return false;
    if (backend::blocks_caller(first)) return true;
    return must_run_concurrently(comm_calls, other) && uses_stream(other, first);
  };
  const bool use_own_stream =
      comm_calls.communicator->contends_for(first) || std::ranges::any_of(by_comm, blocks_stream);
  return use_own_stream ? comm_calls.communicator->own_stream() : first;
}

std::vector<CommunicatorCalls> split_by_communicator(std::span<const Call> calls) {
  std::vector<CommunicatorCalls> by_comm;
  std::vector<GroupedCall> grouped;
  grouped.reserve(calls.size());
  for (const Call& call : calls) {
    const Communicator& communicator = *call.communicator;
    CommunicatorCalls& comm_calls = calls_of(by_comm, call.communicator.get());
    if (!uses_stream(comm_calls, call.stream)) comm_calls.streams.push_back(call.stream);
    if (const auto* collective = std::get_if<Collective>(&call.operation))
      comm_calls.collectives.push_back(collective);
    grouped.push_back({&call.operation, static_cast<std::size_t>(&comm_calls - by_comm.data()),
                       communicator.comm_hash(), communicator.rank(), communicator.ranks(), call.stream});
    if (is_wait(call.operation)) {
      comm_calls.has_waits = true;
      if (calls.size() > 1) grouped.back().windows = call.communicator->registry().windows();
    }
  }
  std::vector<GroupPlan> plans = plan_group(grouped, by_comm.size());
  for (CommunicatorCalls& comm_calls : by_comm) {
    comm_calls.communicator->throw_if_stopped();
    comm_calls.prepare(std::move(plans[&comm_calls - by_comm.data()]));
    comm_calls.launch_stream = choose_launch_stream(comm_calls, by_comm);
  }
  return by_comm;
}

template <class Body>
void for_each_other_stream(std::span<const CommunicatorCalls> by_comm, Body body) {
  for (const CommunicatorCalls& comm_calls : by_comm) {
    for (backend::Stream stream : comm_calls.streams) {
      if (stream != comm_calls.launch_stream)
        body(*comm_calls.communicator, comm_calls.launch_stream, stream);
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
                                                        std::vector<CommunicatorCalls>& by_comm) {
  std::vector<CollectiveSegment> segments;
  std::vector<std::size_t> made(by_comm.size());
  for (const Call& call : calls) {
    if (!is_collective(call.operation)) continue;
    const std::size_t number = made[&calls_of(by_comm, call.communicator.get()) - by_comm.data()]++;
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

std::vector<CommunicatorCalls*> ranks_in(const CollectiveSegment& segment,
                                         std::vector<CommunicatorCalls>& by_comm) {
  std::vector<CommunicatorCalls*> ranks;
  for (CommunicatorCalls& comm_calls : by_comm) {
    if (comm_calls.communicator->comm_hash() == segment.comm_hash &&
        comm_calls.collectives.size() > segment.begin)
      ranks.push_back(&comm_calls);
  }
  return ranks;
}

/// Whether `ranks` are all the ranks of their communicator, and some share a device. They may then fill that
/// device: two such communicators running concurrently could each get a part of it and deadlock.
bool may_fill_device(std::span<CommunicatorCalls* const> ranks) {
  const auto shares_device = [](const CommunicatorCalls* comm_calls) {
    return comm_calls->communicator->has_process_peer_on_device();
  };
  return std::ssize(ranks) == ranks.front()->communicator->ranks() &&
         std::ranges::any_of(ranks, shares_device);
}

/// Makes the launch streams of `later` wait for those of `earlier` on the same device.
void order_ranks_after(std::span<CommunicatorCalls* const> earlier,
                       std::span<CommunicatorCalls* const> later) {
  if (earlier.empty() ||
      earlier.front()->communicator->comm_hash() == later.front()->communicator->comm_hash())
    return;
  for (const CommunicatorCalls* first : earlier) {
    for (const CommunicatorCalls* second : later) {
      if (first->communicator->device() != second->communicator->device()) continue;
      first->communicator->launcher().add_dependency(first->launch_stream, second->launch_stream);
    }
  }
}

void launch_collectives(std::span<const Call> calls, std::vector<CommunicatorCalls>& by_comm) {
  std::vector<CommunicatorCalls*> previous;
  for (const CollectiveSegment& segment : find_collective_segments(calls, by_comm)) {
    const std::vector<CommunicatorCalls*> ranks = ranks_in(segment, by_comm);
    if (may_fill_device(ranks)) order_ranks_after(std::exchange(previous, ranks), ranks);
    // Keep the ranks in lockstep: one that ran ahead could fill a queue with kernels that wait for peers.
    for (std::size_t number = segment.begin; number < segment.end; ++number) {
      for (CommunicatorCalls* comm_calls : ranks) {
        const std::size_t end = std::min(segment.end, comm_calls->collectives.size());
        if (comm_calls->launched_collectives() == number && number != end)
          comm_calls->launch_collectives(end, by_comm);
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
      load.time += plan_collective(machine, *collective).microseconds;
    if (const auto* one_sided = std::get_if<OneSided>(&call.operation))
      load.time += predict_transfers_time(machine, std::array{Message{.bytes = one_sided->bytes}});
  }
  double longest = 0;
  for (const auto& [communicator, load] : loads)
    longest = std::max(longest, load.time + predict_transfers_time(communicator->machine(), load.messages));
  return longest;
}

void launch_calls(std::span<const Call> calls) {
  std::vector<CommunicatorCalls> by_comm = split_by_communicator(calls);
  for (const Call& call : calls) {
    std::visit([&](const auto& operation) { call.communicator->flight_recorder().record(operation); },
               call.operation);
  }

  for_each_other_stream(
      by_comm, [](Communicator& communicator, backend::Stream launch_stream, backend::Stream stream) {
        communicator.launcher().add_dependency(stream, launch_stream);
      });
  for (CommunicatorCalls& comm_calls : by_comm)
    comm_calls.open_stage(by_comm);  // puts never wait, so they go first
  launch_collectives(calls, by_comm);
  for (CommunicatorCalls& comm_calls : by_comm) comm_calls.launch_rest(by_comm);
  for_each_other_stream(
      by_comm, [](Communicator& communicator, backend::Stream launch_stream, backend::Stream stream) {
        // A wait in a queue that ranks share could block the other rank's kernel, which this rank's kernel
        // needs. So for such a stream the calling thread waits instead.
        if (communicator.contends_for(stream)) {
          communicator.launcher().drain();
        } else {
          communicator.launcher().add_dependency(launch_stream, stream);
        }
      });

  for (const CommunicatorCalls& comm_calls : by_comm) comm_calls.communicator->throw_if_stopped();
}

}  // namespace tutti
