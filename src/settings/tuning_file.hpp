// The file that `tutti tune` writes and TUTTI_TUNING_FILE names. docs/tuning.md describes its format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/machine.hpp"

namespace tutti {

struct MeasuredRule {
  TuningRule rule;
  double default_microseconds = 0;
  double tuned_microseconds = 0;
  double noise = 0;  ///< as a fraction of the time
};

/// Identifies the communicators to which a section's rules apply.
struct TuningKey {
  struct Fabric {
    int hosts = 0;
    int rails = 0;  ///< the fewest ranks on one host
    Network network = Network::kRdma;

    bool operator==(const Fabric&) const = default;
  };

  int ranks = 0;
  Interconnect interconnect = Interconnect::kCpuMemory;
  std::uint32_t channels = 0;
  std::optional<Fabric> fabric{};  ///< not set on one host

  static TuningKey of(const MachineModel& machine);
  /// For example "16 ranks, gpu-links and 8 channels, on 2 hosts with 8 rails over tcp".
  [[nodiscard]] std::string text() const;

  bool operator==(const TuningKey&) const = default;
};

struct Tuning {
  struct Section {
    TuningKey key;
    std::vector<MeasuredRule> rules;
  };

  std::string device;
  std::vector<Section> sections;

  [[nodiscard]] std::vector<TuningRule> rules_for(const TuningKey& key) const;
  /// A hash of all fields that affect planning. 0 if there are no rules.
  [[nodiscard]] std::uint64_t hash() const;
};

// Both throw ncclInvalidArgument, with the cause in the message.
Tuning parse_tuning(std::string_view text);
Tuning read_tuning(const std::string& path);

std::string format_tuning(const Tuning& tuning);

}  // namespace tutti
