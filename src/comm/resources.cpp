#include "comm/resources.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <vector>

#include "comm/links.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

transport::Request request_for(const Resources& resources, bootstrap::Session& session,
                               std::span<const Member> members) {
  std::vector<std::uint64_t> processes;
  for (const Member& member : members) processes.push_back(member.process);
  return {session, resources.machine.geometry.window_bytes(), processes, resources.stream.get()};
}

/// Returns why peer memory failed, if it did.
std::optional<transport::Refusal> try_peer_memory(Resources& resources, const transport::Request& request) {
  auto outcome = resources.connect_peer(request);
  if (const auto* refusal = std::get_if<transport::Refusal>(&outcome)) return *refusal;
  resources.windows = std::move(std::get<std::unique_ptr<transport::Windows>>(outcome));
  return test_links(request, resources.windows->addresses);
}

void use_shared_memory(Resources& resources, const transport::Request& request) {
  resources.windows = transport::connect_shm(request);
  if (const auto refusal = test_links(request, resources.windows->addresses))
    fail(ncclSystemError, "shared memory failed on {}", refusal->reason);
}

void connect_windows(Resources& resources, bootstrap::Session& session, std::span<const Member> members) {
  resources.machine = model_machine(agree_on_facts(members, false));
  resources.direct = may_map_each_other(members);
  // For CPUs in different processes, shared memory is the direct path and no fallback.
  const bool cpus_apart = members[0].device.processor == backend::Processor::kCpu && !in_one_process(members);
  if (resources.direct && !cpus_apart) {
    const auto refusal = try_peer_memory(resources, request_for(resources, session, members));
    if (!refusal) return;
    resources.fallback = refusal->reason;
    resources.direct = false;
  }
  resources.staged = true;
  resources.machine = model_machine(agree_on_facts(members, true));
  use_shared_memory(resources, request_for(resources, session, members));
}

/// Calls `place(table, entries)` for each of the endpoint's tables in the rank's private device memory.
/// The sequence numbers come first.
template <class Place>
void for_each_table(Resources& resources, Place place) {
  auto& endpoint = resources.endpoint;
  const std::size_t channels = endpoint.geometry.channels();
  const auto ranks = static_cast<std::size_t>(endpoint.ranks());
  const auto backlog = static_cast<std::size_t>(resources.machine.backlog);
  place(endpoint.channels, channels);
  place(endpoint.pipes, channels * ranks);
  place(endpoint.signals, ranks);
  place(endpoint.windows, ranks);
  place(endpoint.faulted, 1);
  place(endpoint.verdicts, channels);
  place(resources.trace_tally, 1);
  place(endpoint.offered, channels * 2 * ranks);
  place(endpoint.registrations, resources.registration_rows * (ranks + 1));
  place(endpoint.backlog, backlog);
  place(endpoint.backlog_progress, channels * backlog);
}

void allocate_state(Resources& resources, int rank) {
  resources.status = backend::allocate_host_visible(sizeof(Status));
  resources.endpoint = {.rank = rank,
                        .geometry = resources.machine.geometry,
                        .status = reinterpret_cast<Status*>(resources.status.get())};
  resources.registration_rows =
      static_cast<std::uint32_t>(std::min(1024, 65536 / resources.endpoint.ranks()));

  const auto room_for = []<class T>(T*, std::size_t entries) {
    return round_up(entries * sizeof(T),
                    kLineBytes);  // NOLINT(bugprone-sizeof-expression): some hold pointers
  };
  for_each_table(resources, [&](auto* table, std::size_t entries) {
    resources.state_bytes += room_for(table, entries);
  });
  resources.state = backend::allocate_private(resources.state_bytes, resources.stream.get());
  std::byte* next = resources.state.get();
  for_each_table(resources, [&]<class T>(T*& table, std::size_t entries) {
    table = reinterpret_cast<T*>(next);
    next += room_for(table, entries);
  });
}

/// Zeroes the sequence numbers, which new windows expect, and writes the table of windows behind them.
void publish_windows(const Resources& resources) {
  const auto addresses = std::as_bytes(std::span(resources.windows->addresses));
  std::vector<std::byte> image(reinterpret_cast<const std::byte*>(resources.endpoint.windows) -
                               resources.state.get());
  image.insert(image.end(), addresses.begin(), addresses.end());
  backend::upload(resources.state.get(), image, resources.stream.get());
}

}  // namespace

void reconnect_ranks(Resources& resources, bootstrap::Session& session, std::span<const Member> members) {
  const transport::Request request = request_for(resources, session, members);
  if (resources.staged) {
    use_shared_memory(resources, request);
  } else if (const auto refusal = try_peer_memory(resources, request)) {
    fail(ncclSystemError, "peer memory failed on {}", refusal->reason);
  }
  publish_windows(resources);
}

std::shared_ptr<Resources> connect_ranks(bootstrap::Session& session, std::span<const Member> members,
                                         const Settings& settings, PeerConnector connect_peer) {
  auto resources = std::make_shared<Resources>();
  resources->connect_peer = connect_peer;
  connect_windows(*resources, session, members);
  allocate_state(*resources, session.rank());
  publish_windows(*resources);
  const auto rate = members[static_cast<std::size_t>(session.rank())].device.ticks_per_second;
  resources->endpoint.grace = rate / 2;
  if (settings.timeout) {
    resources->endpoint.patience =
        static_cast<std::uint64_t>(std::ceil(settings.timeout->count() * static_cast<double>(rate)));
  }
  return resources;
}

std::shared_ptr<Resources> pool_with_siblings(std::uint64_t job,
                                              const std::shared_ptr<Resources>& resources) {
  using Pool = std::vector<std::shared_ptr<Resources>>;
  static std::mutex mutex;
  static auto& pools = *new std::map<std::uint64_t, std::weak_ptr<Pool>>;  // an init may still run at exit

  const std::scoped_lock lock(mutex);
  std::erase_if(pools, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Pool> pool = pools[job].lock();
  if (!pool) pools[job] = pool = std::make_shared<Pool>();
  pool->push_back(resources);
  return {pool, resources.get()};
}

}  // namespace tutti
