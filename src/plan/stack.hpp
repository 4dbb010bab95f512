// Decides the device's stack limit. The limit is process-wide, and affects only kernels with a dynamic stack.
// Tutti has no such kernels, but the application may: too low a limit breaks them, and a limit past the stack
// cliff (topology/architecture.hpp) slows each of their launches.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tutti {

struct StackPolicy {
  enum class Mode : std::uint8_t { kAuto, kFit, kOff, kBytes };

  Mode mode = Mode::kAuto;
  std::uint64_t bytes = 0;
};

/// All values are bytes per lane.
struct StackFacts {
  std::uint64_t need = 0;  ///< what Tutti's kernels need
  std::uint64_t limit = 0;
  std::optional<std::uint64_t> cliff;
};

struct StackPlan {
  std::uint64_t limit = 0;
  std::string warning;  ///< empty if there is no problem
};

StackPlan plan_stack(StackPolicy policy, const StackFacts& facts);

}  // namespace tutti
