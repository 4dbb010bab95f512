// The memory that a rank's kernels use, and its connection to the other ranks.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"
#include "comm/alarm.hpp"
#include "comm/imports.hpp"
#include "comm/roster.hpp"
#include "comm/site.hpp"
#include "ofi/proxy.hpp"
#include "plan/machine.hpp"
#include "transport.hpp"

namespace tutti {

/// Tests give one that is faulty.
using PeerConnector = decltype(&transport::connect_peer);

struct Resources {
  // Freeing device memory waits for the device, so `state` comes last and is freed first.
  backend::OwnedStream stream = backend::create_stream();  ///< the rank's own
  backend::Memory status;
  backend::Memory trace_log;  ///< none unless tracing is on
  std::shared_ptr<Imports> imports;
  Machine machine;
  Alarm fabric_alarm;
  std::atomic<std::size_t> connections{0};      ///< the ranks on other hosts that this one has talked to
  std::unique_ptr<transport::Windows> windows;  ///< none while suspended
  std::unique_ptr<ofi::Proxy> proxy;            ///< nor this, nor on one host
  backend::Memory state;

  backend::Courier* courier = nullptr;  ///< the proxy's
  PeerConnector connect_peer = nullptr;
  Endpoint endpoint;
  TraceTally* trace_tally = nullptr;
  std::size_t state_bytes = 0;
  std::uint32_t registration_rows = 0;
  bool staged = false;   ///< the windows are in shared host memory
  bool direct = false;   ///< ranks may map each other's buffers
  std::string fallback;  ///< why peer memory was not used although it was wanted

  bool hosts_merged = false;  ///< for want of libfabric, the hosts of one machine count as one

  ofi::Vicinity vicinity;
  std::shared_ptr<const ofi::Provider> provider;  ///< none on one host

  /// Such as "peer memory, and tcp on eth0".
  std::string transport;
};

/// Collective.
std::shared_ptr<Resources> connect_ranks(bootstrap::Session& session, std::span<const Member> members,
                                         const Settings& settings,
                                         PeerConnector connect_peer = transport::connect_peer);

/// Nobody may be writing to this rank any more.
void disconnect_ranks(Resources& resources);

/// Collective. Makes new windows, and starts all sequences afresh. The endpoint stays as it is.
void reconnect_ranks(Resources& resources, bootstrap::Session& session, std::span<const Member> members);

/// Returns a pointer to `resources` that also holds those of the job's other ranks in this process.
///
/// They are all freed with the last of them, for two reasons. Siblings write to each other's windows
/// directly. And a free waits for the whole device, where a sibling's kernel may be waiting for us.
std::shared_ptr<Resources> pool_with_siblings(std::uint64_t job, const std::shared_ptr<Resources>& resources);

}  // namespace tutti
