// What kernels have reported, and what other ranks say of themselves, in words.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "health/flight_recorder.hpp"
#include "layout/device_comm.hpp"
#include "ranks/peer_table.hpp"
#include "settings/settings.hpp"
#include "support/error.hpp"

namespace tutti {

/// A word of a KernelStatus, to which kernels may be writing. It pairs with their release.
inline std::uint64_t read_status(std::uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

/// A wait in a kernel.
struct Wait {
  int peer = 0;
  std::optional<std::uint64_t> calls;  ///< collectives completed before it
  std::uint64_t signature = 0;         ///< 0 outside collectives

  /// For example "for rank 3, after 640 collectives, in AllReduce(count 8, float, sum)".
  [[nodiscard]] std::string text() const;
};

/// Asks `peer` whom it waits for, and so on, and tells of the last call of the rank that waits for nobody.
/// It takes half a second at most.
std::string describe_straggler(const PeerTable& peer_table, int peer);

/// The fault that a kernel has reported, if one has.
std::optional<Error> diagnose(KernelStatus& status, const PeerTable& peer_table, const Settings& settings);

/// A consistent copy of a journal to which kernels may be writing.
CallHistory read_call_history(KernelStatus& status);

/// The earliest call that both journals hold, with different signatures.
std::optional<Error> compare_call_histories(const CallHistory& ours, int rank, const CallHistory& theirs,
                                            int peer);

/// JSON: for each rank an array of its latest calls, or null if it has not answered. It takes two seconds at
/// most.
std::string dump_recent_calls(const PeerTable& peer_table, const FlightRecorder& own);

}  // namespace tutti
