// The arguments with which a rank creates a communicator.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "bootstrap/protocol.hpp"
#include "settings/settings.hpp"

namespace tutti {

/// The fields of ncclConfig_t that have an effect. Settings override them.
struct Config {
  bool blocking = true;
  bool graph_mixing = true;
  std::optional<std::uint32_t> min_blocks;
  std::optional<std::uint32_t> max_blocks;
  std::string name;
  std::optional<std::chrono::duration<double>> timeout;  ///< from tuttiCommInitRank
};

struct InitArgs {
  bootstrap::BootstrapHandle handle;
  int rank = 0;
  int ranks = 1;
  int device = 0;
  Config config;
  Settings settings;
  /// The maximum number of blocks, if ranks of other communicators use the device too.
  std::optional<std::uint32_t> compute_unit_quota;
  std::function<void()> check{};  ///< throws if the parent communicator knows that one of the ranks is gone

  [[nodiscard]] bool blocking() const { return settings.blocking.value_or(config.blocking); }
};

}  // namespace tutti
