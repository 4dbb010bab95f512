// The memory that a rank's kernels use, and its connection to the other ranks.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "backend/runtime.hpp"
#include "bootstrap/session.hpp"
#include "comm/imports.hpp"
#include "comm/roster.hpp"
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
  std::unique_ptr<transport::Windows> windows;  ///< none while suspended
  backend::Memory state;

  PeerConnector connect_peer = nullptr;
  Machine machine;
  Endpoint endpoint;
  TraceTally* trace_tally = nullptr;
  std::size_t state_bytes = 0;
  std::uint32_t registration_rows = 0;
  bool staged = false;   ///< the windows are in shared host memory
  bool direct = false;   ///< ranks may map each other's buffers
  std::string fallback;  ///< why peer memory was not used although it was wanted

  [[nodiscard]] std::string_view transport() const { return staged ? "shared memory" : "peer memory"; }
};

/// Collective.
std::shared_ptr<Resources> connect_ranks(bootstrap::Session& session, std::span<const Member> members,
                                         const Settings& settings,
                                         PeerConnector connect_peer = transport::connect_peer);

/// Collective. Makes new windows, and starts all sequences afresh. The endpoint stays as it is.
void reconnect_ranks(Resources& resources, bootstrap::Session& session, std::span<const Member> members);

/// Returns a pointer to `resources` that also holds those of the job's other ranks in this process.
///
/// They are all freed with the last of them, for two reasons. Siblings write to each other's windows
/// directly. And a free waits for the whole device, where a sibling's kernel may be waiting for us.
std::shared_ptr<Resources> pool_with_siblings(std::uint64_t job, const std::shared_ptr<Resources>& resources);

}  // namespace tutti
