// The memory that a rank's kernels use, and its connection to the other ranks.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"
#include "connect/host_staging.hpp"
#include "connect/imports.hpp"
#include "connect/workspace.hpp"
#include "ofi/proxy.hpp"
#include "plan/machine.hpp"
#include "ranks/locality.hpp"
#include "ranks/peer_info.hpp"
#include "support/error_sink.hpp"

namespace tutti {

struct Resources {
  // Freeing device memory waits for the device, so `state` comes last and is freed first.
  backend::OwnedStream stream = backend::create_stream();  ///< the rank's own
  backend::Memory status;
  backend::Memory registrations;  ///< the table in host memory, of which the endpoint has a copy
  backend::Memory trace_log;      ///< none unless tracing is on
  std::shared_ptr<Imports> imports;
  MachineModel machine;
  ErrorSink fabric_errors;
  std::atomic<std::size_t> connections{0};  ///< the ranks on other hosts that this one has talked to
  ZeroCopyTest zero_copy;
  std::unique_ptr<HostStaging> staging;  ///< none while suspended
  std::unique_ptr<ofi::Proxy> proxy;     ///< nor this, nor on one host
  Workspace workspace;
  backend::Memory state;

  HostProgress* host_progress = nullptr;  ///< the proxy's
  PeerConnector connect_peer = nullptr;
  DeviceComm device_comm;
  TraceTotals* trace_totals = nullptr;
  std::size_t state_bytes = 0;
  std::size_t staging_bytes = 0;  ///< of its windows and its arena, which a suspension frees
  std::uint32_t registration_rows = 0;
  PeerAccess peer_access;
  bool direct = false;  ///< ranks may map each other's buffers

  bool hosts_merged = false;  ///< for want of libfabric, the hosts of one machine count as one

  Locality locality;
  std::shared_ptr<const ofi::Provider> provider;  ///< none on one host

  /// Such as "peer memory, and tcp on eth0".
  std::string transport;
};

/// Collective. The resources of a job's ranks in one process are freed with the last of them, for two
/// reasons. Such ranks write to each other's windows directly. And a free waits for the whole device, where
/// the kernel of another may be waiting for this one.
std::shared_ptr<Resources> connect_ranks(bootstrap::Session& session, std::span<const PeerInfo> infos,
                                         const Settings& settings,
                                         PeerConnector connect_peer = transport::connect_peer);

/// Nobody may be writing to this rank any more.
void disconnect_ranks(Resources& resources);

/// Collective. Makes new windows, and starts all sequences afresh. The endpoint stays as it is.
void reconnect_ranks(Resources& resources, bootstrap::Session& session, std::span<const PeerInfo> infos);

}  // namespace tutti
