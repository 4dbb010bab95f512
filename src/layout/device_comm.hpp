// DeviceComm, a kernel's view of its communicator, and the state that it points to. Sequence numbers live in
// device memory and only kernels advance them, so eager calls and graph replays share one path. All state
// starts as zero.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "layout/proxy_fifo.hpp"
#include "layout/rank_map.hpp"
#include "layout/staging.hpp"
#include "layout/trace_log.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

struct alignas(16) ChannelState {
  std::uint32_t rounds;    ///< rounds completed; wraps
  bool done_by_zero_copy;  ///< the Simple kernel that runs next has nothing left to do
  std::uint64_t calls;     ///< collectives completed; channel 0 takes part in every one
};

/// Counts the pieces that have passed through the FIFOs between this rank and one peer on one channel.
struct FifoState {
  std::uint64_t sent;
  std::uint64_t received;
};

/// The addresses, for channel 0, of this rank's end of the FIFOs to and from one peer.
struct FifoEnd {
  std::byte* local = nullptr;   ///< the FifoControl that this rank polls
  std::byte* remote = nullptr;  ///< the peer's FifoControl; null if the peer is reached through the proxy
  std::byte* inbox = nullptr;   ///< the slots that this rank reads
  std::byte* outbox = nullptr;  ///< the slots that this rank fills
  std::uint32_t channel_pitch = 0;
  std::uint32_t slot_pitch = 0;

  [[nodiscard]] TUTTI_DEVICE FifoControl& local_control(std::uint32_t channel = 0) const {
    return *reinterpret_cast<FifoControl*>(local + std::size_t{channel} * channel_pitch);
  }
  [[nodiscard]] TUTTI_DEVICE FifoControl& remote_control(std::uint32_t channel = 0) const {
    return *reinterpret_cast<FifoControl*>(remote + std::size_t{channel} * channel_pitch);
  }
};

/// Why a kernel has failed. kSizeMismatch is between a send and its receive.
enum class Fault : std::uint8_t { kNone, kTimeout, kCallMismatch, kSizeMismatch };

struct CallRecord {
  std::uint64_t call;  ///< the collective's number, from 1
  std::uint64_t signature;
};

/// The latest collectives, indexed by call number modulo the size. Across hosts, not all pairs of ranks
/// exchange round headers, so the watchdogs compare histories to find mismatched calls. Unused on one host.
using CallHistory = std::array<CallRecord, 64>;

/// A CallRecord as a kernel writes it when a collective begins. Both lines have the low half of the call's
/// number as their flag, so the host can tell a complete record without a fence on the kernel's path.
struct CallRecordLines {
  LlLine call;
  LlLine signature;

  static constexpr CallRecordLines of(CallRecord record) {
    const auto flag = static_cast<std::uint32_t>(record.call);
    return {LlLine::of(record.call, flag), LlLine::of(record.signature, flag)};
  }
};

/// Host-visible memory, through which the host stops kernels and kernels report.
struct KernelStatus {
  std::uint64_t abort;       ///< set by the host to end all waits
  std::uint64_t fault;       ///< a Fault, written after the fields below
  std::uint64_t fault_peer;  ///< the rank that was awaited, or whose call differs
  std::uint64_t calls;       ///< collectives completed before the fault
  std::uint64_t own_value;   ///< this rank's signature or size
  std::uint64_t peer_value;  ///< the peer's signature or size

  // A wait that has lasted longer than DeviceComm::stall_ticks keeps rewriting these three fields, and the
  // host clears `awaited_rank_plus_1` and `stalled_call`. Waiter::wait_for_data() writes only
  // `awaited_rank_plus_1`.
  std::uint64_t awaited_rank_plus_1;
  std::uint64_t stalled_call;       ///< the number of collectives completed + 1
  std::uint64_t stalled_signature;  ///< the signature, or 0 outside collectives

  // Set by a kernel that gave up and left its output unfinished; the second only if it ran from a graph. The
  // host clears only the second.
  std::uint64_t kernel_failed;
  std::uint64_t replayed_kernel_failed;

  // For failures in zero copy. Each is a rank + 1 (algorithms/direct/zero_copy.hpp).
  std::uint64_t zero_copy_peer;  ///< a peer that may still be using the buffers of a failed call
  std::uint64_t dead_peer;       ///< the host's reply, once that peer has no running kernels

  /// By channel: the latest Work::zero_copy_launch whose buffers no peer uses any more.
  std::array<std::uint64_t, kMaxChannels> completed_zero_copy_launches;
  std::uint64_t completed_puts;  ///< the latest Signal::put_number

  std::array<CallRecordLines, std::tuple_size_v<CallHistory>> call_history;
};

/// Counters that synchronise the blocks of a launch. All are zero between launches.
struct BlockCounts {
  std::uint64_t exit_balance;  ///< zero again once all blocks have ended (device/poison.hpp)
  std::uint64_t failed;        ///< the blocks that have ended in failure
  /// Blocks that have completed the transfers that must end in this stage of a group. The last block to do so
  /// resets the count (algorithms/p2p/send_receive.hpp).
  std::uint64_t done_with_stage;
};

/// Finds the staging buffer in which a peer's stores arrive. A rank that has peer access with only some of
/// its peers has a second staging buffer, of the same layout, in host memory.
struct Inboxes {
  /// By peer: the distance from the first staging buffer to the one that the peer writes. Null if all are 0.
  const std::ptrdiff_t* offsets = nullptr;

  /// Translates `address`, which is in the first staging buffer, to the buffer that `peer` writes.
  template <class Byte>
  [[nodiscard]] constexpr Byte* from(int peer, Byte* address) const {
    return offsets != nullptr ? address + offsets[peer] : address;
  }
};

/// A kernel reports a wait to the host once it has lasted this long.
inline constexpr std::uint32_t kStallMilliseconds = 500;

/// The width of a row of DeviceComm::registrations.
constexpr std::size_t registration_row_words(int ranks) { return ranks + 1; }

/// Passed to kernels by value. Graphs hold copies, so whatever can change, such as a staging address, is
/// behind a pointer. The fields that the smallest call reads come first, next to each other.
struct DeviceComm {
  std::byte* const* staging = nullptr;  ///< every rank's staging buffer, as this device maps it
  ChannelState* channels = nullptr;
  std::uint64_t* faulted = nullptr;  ///< in device memory; nonzero once any thread has failed
  BlockCounts* block_counts = nullptr;
  int rank = 0;
  StagingLayout layout;
  FifoState* fifo_states = nullptr;  ///< [channel][traffic][peer]
  KernelStatus* status = nullptr;
  std::uint64_t timeout_ticks = 0;  ///< clock ticks that one wait may last; 0 is no limit
  std::uint64_t stall_ticks = 0;    ///< kStallMilliseconds in clock ticks
  bool replayed = false;            ///< the launch is part of an application's graph
  bool has_host_table = false;      ///< `registrations` points to host memory
  bool stages_on_host = false;      ///< some staging is in host memory

  FifoState* signals = nullptr;  ///< [peer]: one-sided signals sent and awaited
  /// A row for each registered buffer: its address as each rank sees it, then its serial number.
  std::uint64_t* registrations = nullptr;
  std::byte** peer_buffers = nullptr;     ///< [channel][input, output][peer], during a collective
  std::uint64_t* fusion_state = nullptr;  ///< [channel]: block 0's progress in a fusion
  std::uint64_t* lookup_status =
      nullptr;  ///< [channel]: what block 0 found in a host table; 0 between launches
  Trace trace;
  const FifoEnd* fifo_ends = nullptr;  ///< [traffic][peer]
  ProxyFifo* proxy_fifos = nullptr;    ///< [channel]
  RankMap rank_map;
  /// [channel][source]: in a hop, holds the factor by which each source's piece is multiplied.
  RoundHeader* source_weights = nullptr;
  std::byte* bounce_buffer = nullptr;  ///< a piece per channel, for unaligned data and partial results
  Inboxes inboxes;

  [[nodiscard]] constexpr int ranks() const { return layout.ranks(); }

  /// The rank `distance` places after this one, for distances from 0 to ranks().
  [[nodiscard]] constexpr int rank_after(int distance) const {
    return rank + distance < ranks() ? rank + distance : rank + distance - ranks();
  }

  [[nodiscard]] constexpr int fifo_index(Traffic traffic, int peer) const {
    return static_cast<int>(traffic) * ranks() + peer;
  }
  [[nodiscard]] constexpr const FifoEnd& message_fifo(int peer) const {
    return fifo_ends[fifo_index(Traffic::kMessages, peer)];
  }
  [[nodiscard]] constexpr FifoState& fifo_state(std::uint32_t channel, Traffic traffic, int peer) const {
    return fifo_states[std::size_t{channel} * 2 * ranks() + fifo_index(traffic, peer)];
  }
};

}  // namespace tutti
