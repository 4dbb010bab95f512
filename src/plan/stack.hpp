// What to do about a device's stack limit. It holds for the whole process, and for kernels with a dynamic
// stack only. Tutti has none of those, but the application may: too low a limit breaks them, and one past
// the cliff (topology/architecture.hpp) slows every launch of them.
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

/// Bytes for each lane.
struct StackFacts {
  std::uint64_t need = 0;  ///< of Tutti's kernels
  std::uint64_t limit = 0;
  std::optional<std::uint64_t> cliff;
};

struct StackPlan {
  std::uint64_t limit = 0;
  std::string warning;  ///< empty if all is well
};

StackPlan plan_stack(StackPolicy policy, const StackFacts& facts);

}  // namespace tutti
