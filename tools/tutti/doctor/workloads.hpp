// Calls of each kind, with the reference for their results. What is wrong is noted in the workspaces. A call
// that fails throws std::runtime_error.
#pragma once

#include <stdexcept>
#include <vector>

#include "doctor/workspace.hpp"

namespace tutti::doctor {

/// The feature does not apply on this route or back end.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Their `ranks` is filled in.
using Calls = std::vector<harness::Case>;

/// For a rank whose peers are in other processes.
void run_one_by_one(Workspace& workspace, const Calls& calls);

void run_calls(Workspaces& workspaces, const Calls& calls);
void run_in_group(Workspaces& workspaces, const Calls& calls);
/// Captures them, and replays the graph with other data each time.
void run_in_graph(Workspaces& workspaces, const Calls& calls);

// These need workspaces in memory from ncclMemAlloc.
void run_registered(Workspaces& workspaces, const Calls& calls);
/// Each call is a kSendRecv, which a put and a signal carry out.
void run_as_puts(Workspaces& workspaces, const Calls& calls);

// Each call is a sum by all-reduce.
void run_with_bias(Workspaces& workspaces, const Calls& calls);
/// Its count is that of a row.
void run_with_layer_norm(Workspaces& workspaces, const Calls& calls);

}  // namespace tutti::doctor
