// The rules by which a kernel fails the audit.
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
  std::optional<std::uint32_t> budget;  ///< scratch bytes per lane; empty if unlimited
  std::vector<Violation> violations;
};

/// If `strict`, the budget is zero on every target.
Verdict judge(const Kernel& kernel, bool strict);

}  // namespace tutti::audit
