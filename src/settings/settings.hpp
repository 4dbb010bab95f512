// The settings. Each communicator reads them when it is created.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/machine.hpp"
#include "plan/stack.hpp"
#include "settings/nic_filter.hpp"
#include "settings/sources.hpp"
#include "support/log.hpp"
#include "topology/level.hpp"

namespace tutti {

/// How ranks listen for and connect to each other.
struct SocketSettings {
  std::string interfaces;  ///< in the syntax of NCCL_SOCKET_IFNAME
  std::optional<bool> ipv6;
  std::string root_host;  ///< from NCCL_COMM_ID
  std::uint16_t root_port = 0;
  std::chrono::seconds host_timeout{30};  ///< how long a peer's machine may be unreachable
};

/// How ranks on different hosts use RDMA NICs.
struct FabricSettings {
  bool rdma = true;
  bool asks_for_rdma = false;  ///< by NCCL_NET
  NicFilter nics{};
  std::optional<unsigned> gid_index{};
  std::optional<std::uint8_t> traffic_class{};
  topology::Level gdr_level = topology::Level::kPxb;
};

/// How a batch is launched.
enum class BatchPath : std::uint8_t { kPlain, kGraph };

struct Settings {
  LogOptions log;
  SocketSettings network;
  FabricSettings fabric;
  VariantChoice choice;     ///< TUTTI_ALGO, NCCL_ALGO, NCCL_PROTO and TUTTI_REPRODUCIBLE
  bool peer_memory = true;  ///< not NCCL_P2P_DISABLE
  std::optional<topology::Level> p2p_level;
  bool local_register = true;   ///< NCCL_LOCAL_REGISTER
  bool graph_register = false;  ///< NCCL_GRAPH_REGISTER
  bool shared_memory = true;    ///< not NCCL_SHM_DISABLE
  std::optional<std::uint32_t> proxy_threads;
  std::string host_id;
  std::optional<std::uint32_t> min_blocks;
  std::optional<std::uint32_t> max_blocks;
  std::optional<std::uint32_t> buff_size;
  std::optional<bool> blocking;                          ///< NCCL_COMM_BLOCKING
  std::optional<std::chrono::duration<double>> timeout;  ///< TUTTI_TIMEOUT: for each wait; unset is no limit
  /// How long a wait may last before a warning.
  std::optional<std::chrono::duration<double>> warning_time = std::chrono::minutes(1);
  /// How long graph replays may fail unnoticed before the process is ended.
  std::optional<std::chrono::duration<double>> failed_replay_time = std::chrono::seconds(3);
  std::optional<bool> graph_mixing;     ///< NCCL_GRAPH_MIXING_SUPPORT
  StackPolicy stack;                    ///< the GPU's stack size limit
  bool fuses = true;                    ///< TUTTI_FUSION
  std::optional<BatchPath> batch_path;  ///< unset: time both paths and use the faster
  std::uint32_t batch_cache = 8;        ///< the most graphs that a batch keeps
  std::string tuning_file;
  std::string trace_folder;
  std::string topology_file;

  std::vector<std::string> errors;    ///< invalid values; any of these fails communicator creation
  std::vector<std::string> warnings;  ///< harmless mistakes
  std::vector<std::string> notes;     ///< settings that have no effect in Tutti
};

struct Setting {
  std::string_view name;
  std::string_view accepts;
  std::string_view meaning;
  /// `value` is trimmed and not empty. Returns false if the setting does not accept it.
  bool (*parse)(std::string_view value, Settings& settings);
};

/// The table of all settings, which docs/settings.md lists. Later rows override earlier ones.
std::span<const Setting> all_settings();

Settings read_settings(const Sources& sources = gather_sources());

/// Configures the log, then writes Settings::warnings and Settings::notes.
void log_settings(const Settings& settings);

}  // namespace tutti
