// Where the stack cliff lies on a GPU of this machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "topology/kfd.hpp"

namespace tutti {

/// What the GPU runtime says of a device.
struct GpuFacts {
  std::string_view target;
  std::string_view bus_id;  ///< such as "0000:c1:00.0"
  std::uint32_t multiprocessors = 0;
};

/// In bytes for each lane; nothing if there is none. It asks AMD's driver, whose nodes are folders in
/// `nodes`, for what the runtime does not tell, and heeds the runtime's settings.
std::optional<std::uint32_t> predict_cliff(const GpuFacts& gpu,
                                           const std::filesystem::path& nodes = kfd_nodes());

}  // namespace tutti
