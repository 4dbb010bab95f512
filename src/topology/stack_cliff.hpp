// Predicts the stack cliff of a GPU in this machine: the stack size beyond which each launch takes 20 times
// as long (topology/architecture.hpp).
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "topology/kfd.hpp"

namespace tutti {

/// What the GPU runtime reports about a device.
struct GpuFacts {
  std::string_view target;
  std::string_view bus_id;  ///< such as "0000:c1:00.0"
  std::uint32_t compute_units = 0;
};

/// Returns scratch bytes per lane, or nullopt if there is no cliff. Reads what the runtime does not report
/// from the KFD nodes in directory `nodes`, and respects the runtime's HSA_ environment variables.
std::optional<std::uint32_t> predict_cliff(const GpuFacts& gpu,
                                           const std::filesystem::path& nodes = kfd_nodes());

}  // namespace tutti
