#include "connect/resources.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <mutex>
#include <vector>

#include "ofi/selection.hpp"
#include "plan/fifos.hpp"
#include "plan/transfers.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

StagingSetup setup_for(const Resources& resources, bootstrap::Session& session,
                       std::span<const PeerInfo> infos) {
  return {{session, infos, resources.machine.placement, resources.stream.get()},
          resources.machine.neighbour_layout().staging_bytes(),
          resources.locality.affinity.numa_node,
          resources.connect_peer};
}

/// Completes MachineFacts with every rank's Locality. Without libfabric, a machine's hosts count as one.
MachineFacts agree_on_machine(Resources& resources, bootstrap::Session& session,
                              std::span<const PeerInfo> infos) {
  MachineFacts facts = agree_on_facts(infos);
  if (!locality_matters(infos)) return facts;
  resources.locality = find_locality(infos, session.rank());
  const std::vector<Locality::Report> reports = session.all_gather(resources.locality.report);
  resources.hosts_merged = !std::ranges::all_of(reports, &Locality::Report::has_libfabric);

  std::vector<Placement::Location> locations;
  facts.links = reports[0].links;
  for (std::size_t rank = 0; rank < infos.size(); ++rank) {
    locations.push_back(
        {resources.hosts_merged ? infos[rank].machine() : infos[rank].host(), reports[rank].ring_order});
    facts.links = worst_of(facts.links, reports[rank].links);
  }
  facts.placement = Placement(locations);
  return facts;
}

/// Chooses the libfabric provider. TCP is limited by the cores that copy, so it gets a rank's spare cores.
ofi::Selection agree_on_fabric(Resources& resources, MachineFacts& facts, bootstrap::Session& session,
                               std::span<const PeerInfo> infos, const Settings& settings) {
  constexpr int kSocketThreadsPerHost = 16;  // enough for 100 Gb/s
  const PeerInfo& self = infos[session.rank()];
  const bool on_cpu = self.device.processor == backend::Processor::kCpu;
  const int default_threads = std::clamp(
      spare_cores(infos, self), 1, std::max(kSocketThreadsPerHost / facts.placement.max_local_ranks(), 2));
  const std::uint32_t threads =
      on_cpu ? 1 : std::min(settings.proxy_threads.value_or(default_threads), kMaxNetChannels / 2);

  ofi::ProviderRequest providers{self.listener.address, settings.fabric};
  if (!on_cpu) {
    const NearestNic nic =
        find_nearest_nic(resources.locality, ofi::find_rdma_nics(providers), settings.fabric.gdr_level);
    providers.nic = nic.address;
    providers.device_memory = nic.has_access;
  }
  ofi::Selection selection =
      ofi::select_fabric({session, facts.placement, providers, threads,
                          index_on_device(infos, session.rank()), resources.locality.affinity.cpus, on_cpu});
  resources.provider = std::make_shared<ofi::Provider>(selection.provider);
  resources.host_timeout = settings.network.host_timeout;
  facts.socket_threads = selection.socket_threads;
  facts.nominal_speed = selection.nominal_speed;
  facts.measured_speed = selection.measured_speed;
  return selection;
}

std::string text_of(const FabricSpeed& speed) {
  return fmt::format("{:.1f} us and {:.3g} Gb/s", speed.latency, speed.rate * 8e-3);
}

/// For CPU ranks in different processes, shared memory is the direct path and not a fallback.
bool cpu_ranks_span_processes(const Placement& placement, std::span<const PeerInfo> infos) {
  for (int rank = 0; rank < placement.ranks() && infos[0].device.processor == backend::Processor::kCpu;
       ++rank) {
    if (infos[rank].process != infos[placement.ranks_on(placement.host_of(rank))[0]].process) return true;
  }
  return false;
}

void connect_within_hosts(Resources& resources, MachineFacts facts, bootstrap::Session& session,
                          std::span<const PeerInfo> infos, const Settings& settings) {
  const int rank = session.rank();
  const std::span<const int> peers = facts.placement.ranks_on(facts.placement.host_of(rank));
  const bool spans_processes = cpu_ranks_span_processes(facts.placement, infos);
  PeerAccess& access = resources.peer_access = PeerAccess(facts.placement);
  const bool may_map = std::ranges::all_of(infos, &PeerInfo::peer_memory) && !resources.hosts_merged;
  if (may_map)
    access.exclude(session, rule_out_peers(infos, rank, peers, resources.locality, settings.p2p_level));
  const bool all_allowed = may_map && access.allows_all();
  if (!may_map || spans_processes) access.exclude_all();

  resources.machine = model_machine(facts);
  resources.staging = std::make_unique<IntraHostStaging>();
  connect_staging(setup_for(resources, session, infos), access, *resources.staging);
  resources.can_map_buffers =
      facts.placement.hosts() == 1 && (spans_processes ? all_allowed : access.allows_all());
  if (resources.can_map_buffers) {
    test_zero_copy(setup_for(resources, session, infos), *resources.staging,
                   find_incoherent_peers(infos, rank, peers, resources.locality), resources.zero_copy);
  }
  if (access.allows_all() || facts.interconnect == Interconnect::kCpuMemory) return;
  facts.interconnect = Interconnect::kHostStaged;  // the slowest pair sets the speed; the layout stays
  resources.machine = model_machine(facts);
  resources.machine.all_through_host = access.allows_none();
}

void connect_hosts(Resources& resources, bootstrap::Session& session, std::span<const PeerInfo> infos) {
  if (!resources.machine.fabric) return;
  const auto listeners = std::make_shared<std::vector<bootstrap::BootstrapHandle>>(infos.size());
  std::ranges::transform(infos, listeners->begin(), &PeerInfo::listener);
  resources.proxy = std::make_unique<ofi::Proxy>(
      ofi::Request{session, resources.machine, *resources.provider, resources.locality.affinity,
                   index_on_device(infos, session.rank()), resources.host_timeout, resources.stream.get()},
      ofi::Callbacks{
          .fail = [&resources](const Error& error) { resources.fabric_errors.raise(error); },
          .is_aborted =
              [&resources] { return std::atomic_ref(resources.device_comm.status->abort).load() != 0; },
          .connected = [&resources](std::size_t peers) { resources.connections = peers; },
          .is_running =
              [listeners](int rank) {
                return bootstrap::answers(listeners->at(rank), std::chrono::seconds(1));
              }});
  resources.proxy_hooks = &resources.proxy->proxy_hooks();
}

std::size_t registration_table_words(const Resources& resources) {
  return (resources.registration_rows + resources.graph_registration_rows) *
         registration_row_words(resources.device_comm.ranks());
}

/// Calls `place(table, entries)` for each table that DeviceComm keeps in the rank's private device memory.
/// The tables that publish_tables() writes come first.
template <class Place>
void for_each_table(Resources& resources, Place place) {
  auto& device_comm = resources.device_comm;
  const std::size_t channels = resources.machine.neighbour_layout().channels();
  const auto ranks = static_cast<std::size_t>(device_comm.ranks());
  place(device_comm.channels, channels);
  place(device_comm.fifo_states, channels * 2 * ranks);
  place(device_comm.signals, ranks);
  place(device_comm.staging, ranks);
  if (!resources.staging->inbox_offsets.empty()) place(device_comm.inboxes.offsets, ranks);
  place(device_comm.fifo_ends, 2 * ranks);
  place(device_comm.proxy_fifos, channels);
  place(device_comm.rank_map.ring, resources.machine.placement.table(device_comm.rank).size());
  place(device_comm.faulted, 1);
  place(device_comm.block_counts, 1);
  place(device_comm.source_weights, channels * ranks);
  place(device_comm.bounce_buffer, channels * resources.machine.neighbour_layout().slots().fifo);
  place(device_comm.fusion_state, channels);
  place(device_comm.lookup_status, channels);
  place(resources.trace_totals, 1);
  place(device_comm.peer_buffers, channels * 2 * ranks);
  place(device_comm.registrations, registration_table_words(resources));
  std::byte* workspace = nullptr;
  const std::size_t workspace_bytes =
      backlog_bytes(resources.machine, ranks == 1 ? 2 * Transfers::kCapacity : 1024);
  place(workspace, workspace_bytes);
  resources.workspace.set_memory(workspace, workspace_bytes);
}

/// Zero copy reads peers' memory, which over PCIe is much slower than the writes of a staged call.
bool reads_peers_quickly(const MachineModel& machine, std::span<const PeerInfo> infos, int rank) {
  if (machine.interconnect != Interconnect::kGpuLinks || !machine.link_model.rate_is_shared) return true;
  return std::ranges::all_of(infos, [&](const PeerInfo& peer) {  // the topology may not know the links
    return peer.shares_device_with(infos[rank]) ||
           backend::link_to(peer.device) == backend::PeerLink::kGpuLink;
  });
}

void allocate_state(Resources& resources, std::span<const PeerInfo> infos, int rank) {
  resources.status = backend::allocate_host_visible(sizeof(KernelStatus));
  resources.device_comm = {.rank = rank,
                           .layout = resources.machine.base_layout,
                           .status = reinterpret_cast<KernelStatus*>(resources.status.get()),
                           .stages_on_host = resources.machine.interconnect == Interconnect::kHostStaged};
  resources.registration_rows =
      static_cast<std::uint32_t>(std::min(1024, 65536 / resources.device_comm.ranks()));
  if (resources.can_map_buffers && infos.size() > 1 && reads_peers_quickly(resources.machine, infos, rank))
    resources.graph_registration_rows = resources.registration_rows;
  resources.registrations =
      backend::allocate_host_visible(sizeof(std::uint64_t) * registration_table_words(resources));

  const auto padded_bytes = []<class T>(T*, std::size_t entries) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some tables hold pointers
    return round_up(entries * sizeof(T), kCacheLineBytes);
  };
  for_each_table(resources, [&](auto* table, std::size_t entries) {
    resources.state_bytes += padded_bytes(table, entries);
  });
  resources.state = backend::allocate_private(resources.state_bytes, resources.stream.get());
  std::byte* next = resources.state.get();
  for_each_table(resources, [&]<class T>(T*& table, std::size_t entries) {
    table = reinterpret_cast<T*>(next);
    next += padded_bytes(table, entries);
  });
  resources.device_comm.rank_map =
      resources.machine.placement.rank_map(rank, resources.device_comm.rank_map.ring);
}

/// Zeroes the sequence numbers, to match new staging buffers, and uploads the address tables.
void publish_tables(const Resources& resources) {
  const DeviceComm& device_comm = resources.device_comm;
  const IntraHostStaging& staging = *resources.staging;
  std::vector<std::byte> image;
  const auto put = [&](const void* table, const auto& entries) {
    const auto bytes = std::as_bytes(std::span(entries));
    image.resize(static_cast<const std::byte*>(table) - resources.state.get());
    image.insert(image.end(), bytes.begin(), bytes.end());
  };
  std::vector<FifoEnd> fifo_ends =
      fill_fifo_ends(resources.machine, device_comm.rank, staging.addresses,
                     {staging.inbox_offsets.empty() ? nullptr : staging.inbox_offsets.data()});
  if (resources.proxy) resources.proxy->fill_fifo_ends(fifo_ends);
  put(static_cast<const void*>(device_comm.staging), staging.addresses);
  if (!staging.inbox_offsets.empty()) put(device_comm.inboxes.offsets, staging.inbox_offsets);
  put(device_comm.fifo_ends, fifo_ends);
  if (resources.proxy) put(device_comm.proxy_fifos, resources.proxy->proxy_fifos());
  put(device_comm.rank_map.ring, resources.machine.placement.table(device_comm.rank));
  backend::upload(resources.state.get(), image, resources.stream.get());
}

/// Returns a pointer to `resources` that also keeps alive those of the communicator's ranks in this process.
std::shared_ptr<Resources> pool_within_process(std::uint64_t comm_hash,
                                               const std::shared_ptr<Resources>& resources) {
  using Pool = std::vector<std::shared_ptr<Resources>>;
  static std::mutex mutex;
  static auto& pools = *new std::map<std::uint64_t, std::weak_ptr<Pool>>;  // an init may still run at exit

  const std::scoped_lock lock(mutex);
  std::erase_if(pools, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Pool> pool = pools[comm_hash].lock();
  if (!pool) pools[comm_hash] = pool = std::make_shared<Pool>();
  pool->push_back(resources);
  return {pool, resources.get()};
}

}  // namespace

void disconnect_ranks(Resources& resources) {
  resources.proxy_hooks = nullptr;
  resources.proxy.reset();
  resources.staging.reset();
}

void reconnect_ranks(Resources& resources, bootstrap::Session& session, std::span<const PeerInfo> infos) {
  PeerAccess access = resources.peer_access;
  StagingSetup setup = setup_for(resources, session, infos);
  setup.timeout_is_failure = false;
  resources.staging = std::make_unique<IntraHostStaging>();
  connect_staging(setup, access, *resources.staging);
  if (access != resources.peer_access) fail(ncclSystemError, "peer memory failed on {}", access.reason());
  connect_hosts(resources, session, infos);
  publish_tables(resources);
}

std::shared_ptr<Resources> connect_ranks(bootstrap::Session& session, std::span<const PeerInfo> infos,
                                         const Settings& settings, PeerConnector connect_peer) {
  auto resources = pool_within_process(infos[0].listener.exchange_id, std::make_shared<Resources>());
  resources->connect_peer = connect_peer;
  MachineFacts facts = agree_on_machine(*resources, session, infos);
  const ofi::Selection fabric = facts.placement.hosts() > 1
                                    ? agree_on_fabric(*resources, facts, session, infos, settings)
                                    : ofi::Selection{};
  connect_within_hosts(*resources, facts, session, infos, settings);
  allocate_state(*resources, infos, session.rank());
  connect_hosts(*resources, session, infos);
  publish_tables(*resources);
  const std::size_t staging = resources->staging->inbox_offsets.empty() ? 1 : 2;
  resources->staging_bytes = staging * resources->machine.neighbour_layout().staging_bytes() +
                             (resources->proxy ? resources->proxy->staging_bytes() : 0);
  resources->transport = resources->peer_access.describe();
  if (resources->proxy) {
    resources->transport += ", and " + resources->proxy->description();
    write_log(LogLevel::kInfo, LogSubsystem::kInit,
              fmt::format("rank {}: the fabric is nominally {}, and measured {}", session.rank(),
                          text_of(fabric.nominal_speed), text_of(fabric.measured_speed)));
  }
  const auto rate = infos[static_cast<std::size_t>(session.rank())].device.ticks_per_second;
  resources->device_comm.stall_ticks = rate * kStallMilliseconds / 1000;
  if (settings.timeout) {
    resources->device_comm.timeout_ticks =
        static_cast<std::uint64_t>(std::ceil(settings.timeout->count() * static_cast<double>(rate)));
  }
  return resources;
}

}  // namespace tutti
