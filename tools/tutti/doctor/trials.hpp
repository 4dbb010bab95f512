// The calls that the doctor makes on a route, chosen so that each kernel of the library runs on little data.
#pragma once

#include <string_view>
#include <vector>

#include "doctor/workloads.hpp"

namespace tutti::doctor {

struct Trial {
  std::string_view name;  ///< not unique
  Setup setup;
  void (*run)(Workspaces& workspaces, const Calls& calls);
  Calls calls;
};

// The trials of optional features, which some routes and back ends lack.
inline constexpr std::string_view kZeroCopy = "zero-copy";
inline constexpr std::string_view kPut = "put";
inline constexpr std::string_view kReplay = "replay";

/// Trials with the same Setup are adjacent, and those with the default Setup come first.
std::vector<Trial> list_trials();

/// All-reduces of up to 400 KB, for both the general and the specialized kernels.
Calls all_reduces();

}  // namespace tutti::doctor
