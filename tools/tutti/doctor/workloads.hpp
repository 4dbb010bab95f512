// Runs calls of each kind and checks them against the reference. Wrong results are recorded in the Workspace.
// A call that returns an error throws std::runtime_error.
#pragma once

#include <stdexcept>
#include <vector>

#include "doctor/workspace.hpp"

namespace tutti::doctor {

/// The feature does not apply on this route or back end.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Case::ranks need not be set: the functions below fill it in.
using Calls = std::vector<harness::Case>;

/// For a rank whose peers are in other processes.
void run_one_by_one(Workspace& workspace, const Calls& calls);

void run_calls(Workspaces& workspaces, const Calls& calls);
void run_in_group(Workspaces& workspaces, const Calls& calls);
/// Captures `calls`, and replays the graph with new data each time.
void run_in_graph(Workspaces& workspaces, const Calls& calls);

// run_registered() and run_as_puts() need workspaces in memory from ncclMemAlloc.
void run_registered(Workspaces& workspaces, const Calls& calls);
/// Each call is a kSendRecv, which a put and a signal carry out.
void run_as_puts(Workspaces& workspaces, const Calls& calls);

// For run_with_bias() and the norms, each call is an all-reduce with ncclSum.
void run_with_bias(Workspaces& workspaces, const Calls& calls);
// Case::count is the length of a row.
void run_with_layer_norm(Workspaces& workspaces, const Calls& calls);
void run_with_rms_norm(Workspaces& workspaces, const Calls& calls);

/// Makes each all-reduce in 8 and in 4 bits, on inputs that lose nothing in them.
void run_quantized(Workspaces& workspaces, const Calls& calls);

}  // namespace tutti::doctor
