#include "comm/group_launch.hpp"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "comm/group_part.hpp"

namespace tutti {
namespace {

Share& share_of(std::vector<Share>& shares, Communicator* communicator) {
  const auto found = std::ranges::find(shares, communicator, &Share::communicator);
  return found != shares.end() ? *found : shares.emplace_back(communicator);
}

bool names(const Share& share, backend::Stream stream) {
  return std::ranges::find(share.streams, stream) != share.streams.end();
}

/// Whether `share` must run beside `other`, and so cannot take turns with it on one stream. Collectives of
/// different jobs do take turns: they are ordered alike on all ranks, and might not fit the device at once.
bool interlock(const Share& share, const Share& other) {
  return share.communicator->job() == other.communicator->job() || share.has_messages() || share.has_waits;
}

backend::Stream choose_carrier(const Share& share, std::span<const Share> shares) {
  const backend::Stream first = share.streams.front();
  const auto obstructs = [&](const Share& other) {
    if (&other == &share) return false;
    if (backend::blocks_caller(first)) return true;
    return interlock(share, other) && names(other, first);
  };
  const bool divert = share.communicator->contends_for(first) || std::ranges::any_of(shares, obstructs);
  return divert ? share.communicator->own_stream() : first;
}

std::vector<Share> divide(std::span<const Call> calls) {
  std::vector<Share> shares;
  std::vector<GroupedCall> grouped;
  grouped.reserve(calls.size());
  for (const Call& call : calls) {
    const Communicator& communicator = *call.communicator;
    Share& share = share_of(shares, call.communicator.get());
    if (!names(share, call.stream)) share.streams.push_back(call.stream);
    if (const auto* collective = std::get_if<Collective>(&call.operation))
      share.collectives.push_back(collective);
    grouped.push_back({&call.operation, static_cast<std::size_t>(&share - shares.data()), communicator.job(),
                       communicator.rank(), communicator.ranks(), call.stream});
    if (is_wait(call.operation)) {
      share.has_waits = true;
      if (calls.size() > 1) grouped.back().windows = call.communicator->registry().windows();
    }
  }
  std::vector<GroupPlan> plans = plan_group(grouped, shares.size());
  for (Share& share : shares) {
    share.communicator->throw_if_stopped();
    share.prepare(std::move(plans[&share - shares.data()]));
    share.carrier = choose_carrier(share, shares);
  }
  return shares;
}

template <class Body>
void for_each_other_stream(std::span<const Share> shares, Body body) {
  for (const Share& share : shares) {
    for (backend::Stream stream : share.streams) {
      if (stream != share.carrier) body(*share.communicator, share.carrier, stream);
    }
  }
}

/// Collectives of one job that no other job's come between: those that its ranks number from `begin` to
/// `end`.
struct Passage {
  std::uint64_t job;
  std::size_t begin;
  std::size_t end;
};

std::vector<Passage> find_passages(std::span<const Call> calls, std::vector<Share>& shares) {
  std::vector<Passage> passages;
  std::vector<std::size_t> made(shares.size());
  for (const Call& call : calls) {
    if (!std::holds_alternative<Collective>(call.operation)) continue;
    const std::size_t number = made[&share_of(shares, call.communicator.get()) - shares.data()]++;
    const std::uint64_t job = call.communicator->job();
    const auto latest = std::ranges::find(passages.rbegin(), passages.rend(), job, &Passage::job);
    if (latest != passages.rend() && number < latest->end) continue;  // a sibling's call has placed it
    if (passages.empty() || passages.back().job != job) passages.push_back({job, number, number});
    ++passages.back().end;
  }
  return passages;
}

std::vector<Share*> ranks_in(const Passage& passage, std::vector<Share>& shares) {
  std::vector<Share*> ranks;
  for (Share& share : shares) {
    if (share.communicator->job() == passage.job && share.collectives.size() > passage.begin)
      ranks.push_back(&share);
  }
  return ranks;
}

/// Whether these are all the ranks of their job, and some share a device. They may then fill that device:
/// two such jobs side by side could each get a part, and wait for the rest for ever.
bool fill_device(std::span<Share* const> ranks) {
  const auto shares_device = [](const Share* share) { return share->communicator->has_sibling_on_device(); };
  return std::ssize(ranks) == ranks.front()->communicator->ranks() &&
         std::ranges::any_of(ranks, shares_device);
}

void put_behind(std::span<Share* const> earlier, std::span<Share* const> later) {
  if (earlier.empty() || earlier.front()->communicator->job() == later.front()->communicator->job()) return;
  for (const Share* first : earlier) {
    for (const Share* second : later) {
      if (first->communicator->device() != second->communicator->device()) continue;
      first->communicator->launcher().link(first->carrier, second->carrier);
    }
  }
}

void launch_collectives(std::span<const Call> calls, std::vector<Share>& shares) {
  std::vector<Share*> filling;
  for (const Passage& passage : find_passages(calls, shares)) {
    const std::vector<Share*> ranks = ranks_in(passage, shares);
    if (fill_device(ranks)) put_behind(std::exchange(filling, ranks), ranks);
    // The ranks keep abreast: one that ran ahead could fill a queue with kernels that wait for the others.
    for (std::size_t number = passage.begin; number < passage.end; ++number) {
      for (Share* share : ranks) {
        const std::size_t end = std::min(passage.end, share->collectives.size());
        if (share->launched_collectives() == number && number != end) share->launch_collectives(end, shares);
      }
    }
  }
}

}  // namespace

double price_calls(std::span<const Call> calls) {
  struct Load {
    double time = 0;
    std::vector<Message> messages;
  };
  std::map<const Communicator*, Load> loads;
  for (const Call& call : calls) {
    call.communicator->throw_if_stopped();
    const Machine& machine = call.communicator->machine();
    Load& load = loads[call.communicator.get()];
    if (const auto* message = std::get_if<Message>(&call.operation)) load.messages.push_back(*message);
    if (const auto* collective = std::get_if<Collective>(&call.operation))
      load.time += plan_collective(machine, collective->kind, collective->bytes()).microseconds;
    if (const auto* one_sided = std::get_if<OneSided>(&call.operation))
      load.time += price_transfers(machine, std::array{Message{.bytes = one_sided->bytes}});
  }
  double longest = 0;
  for (const auto& [communicator, load] : loads)
    longest = std::max(longest, load.time + price_transfers(communicator->machine(), load.messages));
  return longest;
}

void launch_calls(std::span<const Call> calls) {
  std::vector<Share> shares = divide(calls);
  for (const Call& call : calls) {
    std::visit([&](const auto& operation) { call.communicator->logbook().note(operation); }, call.operation);
  }

  for_each_other_stream(shares,
                        [](Communicator& communicator, backend::Stream carrier, backend::Stream stream) {
                          communicator.launcher().link(stream, carrier);
                        });
  for (Share& share : shares) share.open_stage(shares);  // puts wait for nobody, so they go first
  launch_collectives(calls, shares);
  for (Share& share : shares) share.launch_rest(shares);
  for_each_other_stream(shares,
                        [](Communicator& communicator, backend::Stream carrier, backend::Stream stream) {
                          // A wait in a queue that a sibling has yet to pass would hold up the very kernel
                          // that it waits for. So there the calling thread waits instead.
                          if (communicator.contends_for(stream)) {
                            communicator.launcher().drain();
                          } else {
                            communicator.launcher().link(carrier, stream);
                          }
                        });

  for (const Share& share : shares) share.communicator->throw_if_stopped();
}

}  // namespace tutti
