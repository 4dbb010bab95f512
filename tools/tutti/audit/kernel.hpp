// The resource use that the compiler recorded for one kernel and one target.
#pragma once

#include <cstdint>
#include <string>

namespace tutti::audit {

struct Kernel {
  std::string target;  ///< with its features, as in gfx90a:xnack-
  std::string name;    ///< mangled
  std::uint64_t vgprs = 0;
  std::uint64_t agprs = 0;
  std::uint64_t sgprs = 0;
  std::uint64_t vgpr_spills = 0;
  std::uint64_t sgpr_spills = 0;
  std::uint64_t scratch = 0;  ///< bytes for each lane, not counting a dynamic stack
  bool dynamic_stack = false;
  bool hostcall = false;

  bool operator==(const Kernel&) const = default;
};

}  // namespace tutti::audit
