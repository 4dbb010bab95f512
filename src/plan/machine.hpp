// What the planner knows of a communicator. All ranks derive it from the same shared facts.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "layout/staging.hpp"
#include "layout/work.hpp"
#include "plan/placement.hpp"
#include "topology/links.hpp"

namespace tutti {

using VariantSet = std::bitset<kMaxVariants>;

/// The variants that the planner may take.
struct VariantChoice {
  VariantSet preferred = VariantSet{}.set();
  VariantSet fallback = VariantSet{}.set();  ///< where none of those applies
  bool reproducible = false;                 ///< reductions must have the bits of a sum in rank order

  bool operator==(const VariantChoice&) const = default;
};

/// What lies between two ranks of a host.
enum class Interconnect : std::uint8_t {
  kCpuMemory,
  kOneGpu,      ///< all ranks share one GPU's memory
  kGpuLinks,    ///< xGMI, NVLink or PCIe, from GPU to GPU
  kHostStaged,  ///< PCIe to host memory and back
};

inline constexpr std::array<std::string_view, 4> kInterconnectNames{"cpu-memory", "one-gpu", "gpu-links",
                                                                    "host-staged"};

constexpr std::string_view name_of(Interconnect interconnect) {
  return kInterconnectNames.at(static_cast<std::size_t>(interconnect));
}

/// What has been measured to beat the planner's own choice, for some sizes of one collective.
struct TuningRule {
  Kind kind = Kind::kAllReduce;
  std::uint64_t min_bytes = 0;  ///< of Work::bytes, inclusive
  std::uint64_t max_bytes = 0;
  Variant variant{};
  Grid grid;  ///< fewer blocks are taken if the call or the machine has no use for so many
};

/// Times are in microseconds and rates in bytes per microsecond.
struct LinkModel {
  double ll_hop;        ///< from a store to its being seen
  double simple_round;  ///< from the end of a block's stores to its peers' going on
  double ll_rate;       ///< payload that one block reads and writes, with packets
  double simple_rate;   ///< and in bulk
  double link_rate;
  bool one_port;         ///< all of a rank's traffic shares link_rate; otherwise each pair has it
  double ring_rate = 0;  ///< from a rank to the next, if that is not link_rate
};

/// What a communicator that spans hosts has beyond its StagingLayout, which then holds only the pipes that
/// every two ranks have. Neighbours, and ranks of one host, have wider ones for collectives.
struct FabricModel {
  StagingLayout local_layout;  ///< of the wide pipes, with two entries for each rank of a host
  double latency;              ///< from a mark on one host to its being seen on another
  double rate;                 ///< out of one rank
};

struct MachineModel {
  StagingLayout layout;
  std::uint32_t threads = 1;
  LinkModel link_model{};
  bool fnuz = false;
  VariantChoice choice;
  Interconnect interconnect = Interconnect::kCpuMemory;
  std::vector<TuningRule> rules{};
  Placement placement{layout.ranks()};
  std::optional<FabricModel> fabric{};
  std::uint32_t proxy_threads = 1;  ///< with a fabric

  /// The layout of the windows that the ranks of a host share.
  [[nodiscard]] const StagingLayout& local_layout() const { return fabric ? fabric->local_layout : layout; }
};

/// What a user can ask of a communicator's size.
struct CommLimits {
  static constexpr std::uint32_t kNone = UINT32_MAX;

  std::uint32_t min_blocks = 1;
  std::uint32_t max_blocks = kNone;
  std::uint32_t buff_size = kNone;  ///< in the bulk slots of a channel
};

struct MachineFacts {
  int ranks = 1;
  Interconnect interconnect = Interconnect::kCpuMemory;
  std::uint32_t threads = 1;
  std::uint32_t compute_units = 1;  ///< that a rank can count on while all ranks on its device run
  bool shares_devices = false;
  CommLimits limits;
  bool fnuz = false;
  VariantChoice choice;
  Placement placement{ranks};
  topology::Links links{};
  std::uint32_t socket_threads = 0;  ///< that each rank's proxy may have, if hosts talk over TCP
};

/// Sizes the windows and prices the links.
MachineModel model_machine(const MachineFacts& facts);

}  // namespace tutti
