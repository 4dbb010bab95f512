// Which calls the doctor makes on a route, so that each kernel of the library runs on few bytes.
#pragma once

#include <string_view>
#include <vector>

#include "doctor/workloads.hpp"

namespace tutti::doctor {

struct Trial {
  std::string_view name;  ///< several may share it
  Setup setup;
  void (*run)(Workspaces& workspaces, const Calls& calls);
  Calls calls;
};

// The names of the trials that do not apply everywhere.
inline constexpr std::string_view kZeroCopy = "zero-copy";
inline constexpr std::string_view kPut = "put";
inline constexpr std::string_view kReplay = "replay";

/// Those with the same setup are next to each other, and the default one is first.
std::vector<Trial> list_trials();

/// All-reduces of up to 400 KB, for the general kernels and for those of the common case.
Calls all_reduces();

}  // namespace tutti::doctor
