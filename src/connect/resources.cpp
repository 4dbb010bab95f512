#include "connect/resources.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <mutex>
#include <vector>

#include "ofi/provider.hpp"
#include "plan/fifos.hpp"
#include "plan/transfers.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

WindowSetup setup_for(const Resources& resources, bootstrap::Session& session,
                      std::span<const Member> members) {
  return {{session, members, resources.machine.placement, resources.stream.get()},
          resources.machine.window().window_bytes(),
          resources.site.vicinity.node,
          resources.connect_peer};
}

/// Adds what the ranks know of their machines. Without libfabric, the hosts of one machine count as one.
MachineFacts agree_on_machine(Resources& resources, bootstrap::Session& session,
                              std::span<const Member> members) {
  MachineFacts facts = agree_on_facts(members);
  if (!site_matters(members)) return facts;
  resources.site = survey_site(members, session.rank());
  const std::vector<Site::Report> reports = session.all_gather(resources.site.report);
  resources.hosts_merged = !std::ranges::all_of(reports, &Site::Report::has_libfabric);

  std::vector<Placement::Place> places;
  facts.links = reports[0].links;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    places.push_back(
        {resources.hosts_merged ? members[rank].machine() : members[rank].host(), reports[rank].turn});
    facts.links = worst_of(facts.links, reports[rank].links);
  }
  facts.placement = Placement(places);
  return facts;
}

/// TCP is bound by the cores that copy, so it gets those that a rank has to spare.
void agree_on_fabric(Resources& resources, MachineFacts& facts, bootstrap::Session& session,
                     std::span<const Member> members, const Settings& settings) {
  constexpr int kThreadsOfAHost = 16;  // enough for 100 Gb/s
  const Member& self = members[session.rank()];
  const ofi::Vicinity& near = resources.site.vicinity;
  resources.provider = std::make_shared<ofi::Provider>(
      ofi::agree_on_provider(session, {self.venue.address, near.nic, settings.rdma, near.nic_has_access}));
  if (!resources.provider->is_tcp()) return;
  const int usual =
      std::clamp(spare_cores(members, self), 1, std::max(kThreadsOfAHost / facts.placement.most(), 2));
  facts.socket_threads = std::ranges::min(session.all_gather(settings.proxy_threads.value_or(usual)));
}

/// For CPUs in different processes, shared memory is the direct path and no fallback.
bool are_cpus_apart(const Placement& placement, std::span<const Member> members) {
  for (int rank = 0; rank < placement.ranks() && members[0].device.processor == backend::Processor::kCpu;
       ++rank) {
    if (members[rank].process != members[placement.ranks_on(placement.home(rank))[0]].process) return true;
  }
  return false;
}

void connect_within_hosts(Resources& resources, MachineFacts facts, bootstrap::Session& session,
                          std::span<const Member> members, const Settings& settings) {
  const int rank = session.rank();
  const std::span<const int> peers = facts.placement.ranks_on(facts.placement.home(rank));
  const bool cpus_apart = are_cpus_apart(facts.placement, members);
  PeerAccess& access = resources.peer_access = PeerAccess(facts.placement);
  const bool may_map = std::ranges::all_of(members, &Member::peer_memory) && !resources.hosts_merged;
  if (may_map)
    access.exclude(session, rule_out_peers(members, rank, peers, resources.site, settings.p2p_level));
  const bool wanted = may_map && access.allows_all();
  if (!may_map || cpus_apart) access.exclude_all();

  resources.machine = model_machine(facts);
  resources.windows = std::make_unique<HostWindows>();
  connect_windows(setup_for(resources, session, members), access, *resources.windows);
  resources.direct = facts.placement.hosts() == 1 && (cpus_apart ? wanted : access.allows_all());
  if (resources.direct) {
    test_zero_copy(setup_for(resources, session, members), *resources.windows,
                   find_incoherent_peers(members, rank, peers, resources.site), resources.zero_copy);
  }
  if (access.allows_all() || facts.medium == Medium::kCpuMemory) return;
  facts.medium = Medium::kHostStaged;  // the slowest pair sets the pace; the geometry stays
  resources.machine = model_machine(facts);
}

void connect_hosts(Resources& resources, bootstrap::Session& session) {
  if (!resources.machine.fabric) return;
  resources.proxy = std::make_unique<ofi::Proxy>(
      ofi::Request{session, resources.machine, *resources.provider, resources.site.vicinity,
                   resources.stream.get()},
      ofi::Callbacks{
          .fail = [&resources](const Error& error) { resources.fabric_alarm.raise(error); },
          .is_abandoned =
              [&resources] { return std::atomic_ref(resources.endpoint.status->abort).load() != 0; },
          .connected = [&resources](std::size_t peers) { resources.connections = peers; }});
  resources.courier = &resources.proxy->courier();
}

/// Calls `place(table, entries)` for each of the endpoint's tables in the rank's private device memory.
/// Those that publish_tables() writes come first.
template <class Place>
void for_each_table(Resources& resources, Place place) {
  auto& endpoint = resources.endpoint;
  const std::size_t channels = resources.machine.window().channels();
  const auto ranks = static_cast<std::size_t>(endpoint.ranks());
  place(endpoint.channels, channels);
  place(endpoint.pipes, channels * 2 * ranks);
  place(endpoint.signals, ranks);
  place(endpoint.windows, ranks);
  if (!resources.windows->inbox_offsets.empty()) place(endpoint.inboxes.offsets, ranks);
  place(endpoint.ends, 2 * ranks);
  place(endpoint.mailboxes, channels);
  place(endpoint.seating.order, resources.machine.placement.table(endpoint.rank).size());
  place(endpoint.faulted, 1);
  place(endpoint.counts, 1);
  place(endpoint.weights, channels * ranks);
  place(endpoint.spare, channels * resources.machine.window().slots().pipe);
  place(endpoint.verdicts, channels);
  place(resources.trace_tally, 1);
  place(endpoint.offered, channels * 2 * ranks);
  place(endpoint.registrations, resources.registration_rows * (ranks + 1));
  std::byte* workspace = nullptr;
  const std::size_t workspace_bytes =
      backlog_bytes(resources.machine, ranks == 1 ? 2 * Transfers::kCapacity : 1024);
  place(workspace, workspace_bytes);
  resources.workspace.start_with(workspace, workspace_bytes);
}

void allocate_state(Resources& resources, int rank) {
  resources.status = backend::allocate_host_visible(sizeof(Status));
  resources.endpoint = {.rank = rank,
                        .geometry = resources.machine.geometry,
                        .status = reinterpret_cast<Status*>(resources.status.get())};
  resources.registration_rows =
      static_cast<std::uint32_t>(std::min(1024, 65536 / resources.endpoint.ranks()));
  resources.registrations = backend::allocate_host_visible(
      sizeof(std::uint64_t) * resources.registration_rows * (resources.endpoint.ranks() + 1));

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
  resources.endpoint.seating = resources.machine.placement.seating(rank, resources.endpoint.seating.order);
}

/// Zeroes the sequence numbers, which new windows expect, and writes where everything lies.
void publish_tables(const Resources& resources) {
  const Endpoint& endpoint = resources.endpoint;
  const HostWindows& windows = *resources.windows;
  std::vector<std::byte> image;
  const auto put = [&](const void* table, const auto& entries) {
    const auto bytes = std::as_bytes(std::span(entries));
    image.resize(static_cast<const std::byte*>(table) - resources.state.get());
    image.insert(image.end(), bytes.begin(), bytes.end());
  };
  std::vector<PipeEnd> ends =
      lay_pipes(resources.machine, endpoint.rank, windows.addresses,
                {windows.inbox_offsets.empty() ? nullptr : windows.inbox_offsets.data()});
  if (resources.proxy) resources.proxy->lay_pipes(ends);
  put(static_cast<const void*>(endpoint.windows), windows.addresses);
  if (!windows.inbox_offsets.empty()) put(endpoint.inboxes.offsets, windows.inbox_offsets);
  put(endpoint.ends, ends);
  if (resources.proxy) put(endpoint.mailboxes, resources.proxy->mailboxes());
  put(endpoint.seating.order, resources.machine.placement.table(endpoint.rank));
  backend::upload(resources.state.get(), image, resources.stream.get());
}

/// Returns a pointer to `resources` that also holds those of the job's other ranks in this process.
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

}  // namespace

void disconnect_ranks(Resources& resources) {
  resources.courier = nullptr;
  resources.proxy.reset();
  resources.windows.reset();
}

void reconnect_ranks(Resources& resources, bootstrap::Session& session, std::span<const Member> members) {
  PeerAccess access = resources.peer_access;
  WindowSetup setup = setup_for(resources, session, members);
  setup.timeouts_count = false;
  resources.windows = std::make_unique<HostWindows>();
  connect_windows(setup, access, *resources.windows);
  if (access != resources.peer_access) fail(ncclSystemError, "peer memory failed on {}", access.reason());
  connect_hosts(resources, session);
  publish_tables(resources);
}

std::shared_ptr<Resources> connect_ranks(bootstrap::Session& session, std::span<const Member> members,
                                         const Settings& settings, PeerConnector connect_peer) {
  auto resources = pool_with_siblings(members[0].venue.meeting, std::make_shared<Resources>());
  resources->connect_peer = connect_peer;
  MachineFacts facts = agree_on_machine(*resources, session, members);
  if (facts.placement.hosts() > 1) agree_on_fabric(*resources, facts, session, members, settings);
  connect_within_hosts(*resources, facts, session, members, settings);
  allocate_state(*resources, session.rank());
  connect_hosts(*resources, session);
  publish_tables(*resources);
  const std::size_t windows = resources->windows->inbox_offsets.empty() ? 1 : 2;
  resources->window_bytes = windows * resources->machine.window().window_bytes() +
                            (resources->proxy ? resources->proxy->arena_bytes() : 0);
  resources->transport = resources->peer_access.describe();
  if (resources->proxy) resources->transport += ", and " + resources->proxy->description();
  const auto rate = members[static_cast<std::size_t>(session.rank())].device.ticks_per_second;
  resources->endpoint.grace = rate / 2;
  if (settings.timeout) {
    resources->endpoint.patience =
        static_cast<std::uint64_t>(std::ceil(settings.timeout->count() * static_cast<double>(rate)));
  }
  return resources;
}

}  // namespace tutti
