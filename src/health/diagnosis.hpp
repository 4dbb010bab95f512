// Turns the faults that kernels report, and the flight records of other ranks, into error messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "health/flight_recorder.hpp"
#include "layout/device_comm.hpp"
#include "ranks/peer_table.hpp"
#include "settings/settings.hpp"
#include "support/error.hpp"

namespace tutti {

/// A wait in a kernel.
struct Wait {
  int peer = 0;
  std::optional<std::uint64_t> calls;  ///< collectives completed before the wait
  std::uint64_t signature = 0;         ///< 0 outside collectives

  /// For example "for rank 3, after 640 collectives, in AllReduce(count 8, float, sum)".
  [[nodiscard]] std::string text() const;
};

/// Follows the chain of waiting ranks from `peer`, and describes the last call of the rank at its end. Takes
/// at most half a second.
std::string describe_straggler(const PeerTable& peer_table, int peer);

/// The fault that a kernel has reported, if any. For a timeout it queries other ranks, for up to half a
/// second.
std::optional<Error> diagnose(KernelStatus& status, const PeerTable& peer_table, const Settings& settings);

/// A consistent copy of the call history, which kernels may be writing.
CallHistory read_call_history(KernelStatus& status);

/// An error for the earliest call that both histories hold with different signatures, if there is one.
std::optional<Error> compare_call_histories(const CallHistory& ours, int rank, const CallHistory& theirs,
                                            int peer);

/// JSON: each rank's latest calls as an array, or null if the rank did not answer. Takes at most 2 seconds.
std::string dump_recent_calls(const PeerTable& peer_table, const FlightRecorder& own);

}  // namespace tutti
