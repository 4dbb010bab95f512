// What counts against a kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "audit/kernel.hpp"

namespace tutti::audit {

struct Violation {
  std::string_view name;
  std::string_view advice;
};

struct Verdict {
  std::optional<std::uint32_t> budget;  ///< of scratch, in bytes for each lane; nothing if any amount will do
  std::vector<Violation> violations;
};

/// If `strict`, the budget is zero on every target.
Verdict judge(const Kernel& kernel, bool strict);

}  // namespace tutti::audit
