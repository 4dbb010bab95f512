// What a kernel knows of its communicator. Sequence numbers live in device memory and only kernels
// advance them, so eager calls and graph replays share one path. Everything starts as zero.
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
  std::uint32_t rounds;    ///< completed; wraps
  bool done_by_zero_copy;  ///< zero copy has done the work of the bulk kernel that comes next
  std::uint64_t calls;     ///< collectives completed; channel 0 takes part in every one
};

/// Pieces that have gone through the pipes between this rank and one peer on one channel.
struct FifoState {
  std::uint64_t sent;
  std::uint64_t received;
};

/// Where this rank's end of a pipe lies, on channel 0. To a rank on another host it leads through the proxy.
struct FifoEnd {
  std::byte* local = nullptr;   ///< the FifoControl that this rank polls
  std::byte* remote = nullptr;  ///< the peer's; none if the proxy stands for it
  std::byte* inbox = nullptr;
  std::byte* outbox = nullptr;
  std::uint32_t channel_pitch = 0;
  std::uint32_t slot_pitch = 0;

  [[nodiscard]] TUTTI_DEVICE FifoControl& local_control(std::uint32_t channel = 0) const {
    return *reinterpret_cast<FifoControl*>(local + std::size_t{channel} * channel_pitch);
  }
  [[nodiscard]] TUTTI_DEVICE FifoControl& remote_control(std::uint32_t channel = 0) const {
    return *reinterpret_cast<FifoControl*>(remote + std::size_t{channel} * channel_pitch);
  }
};

enum class Fault : std::uint8_t { kNone, kTimeout, kCallMismatch, kSizeMismatch };

/// Written as a collective begins: `call` is set to 0, then the signature is stored, then `call` with
/// release.
struct CallRecord {
  std::uint64_t call;  ///< from 1
  std::uint64_t signature;
};

/// The latest collectives, each at its number modulo the size. Ranks that span hosts do not all greet each
/// other, so their hosts compare these. It stays zero on one host.
using CallHistory = std::array<CallRecord, 64>;

/// Host-visible memory, through which the host stops kernels and kernels report.
struct KernelStatus {
  std::uint64_t abort;  ///< written by the host
  std::uint64_t fault;  ///< a Fault, written after the fields below
  std::uint64_t peer;
  std::uint64_t calls;   ///< collectives completed before the fault
  std::uint64_t ours;    ///< a signature or a size
  std::uint64_t theirs;  ///< the peer's

  // A wait that has outlasted DeviceComm::stall_ticks writes these again and again, and the host clears the
  // first two.
  std::uint64_t awaited;  ///< the rank + 1
  std::uint64_t
      stalled_call;  ///< the collectives completed + 1. Waits in reduce loops leave this and the next.
  std::uint64_t stalled_in;  ///< the signature, or 0 outside collectives

  // A launch that has failed sets the first, and the second too if it was a replay. The host clears the
  // second.
  std::uint64_t failed_launch;
  std::uint64_t failed_replay;

  // Each is a rank + 1 (algorithms/direct/zero_copy.hpp).
  std::uint64_t peer_in_buffers;  ///< a peer that may still be using the buffers of a failed call
  std::uint64_t dead_peer;        ///< the host's answer, if that peer has no kernels any more

  /// By channel: the latest Work::offer_number whose buffers no peer uses any more.
  std::array<std::uint64_t, kMaxChannels> completed_offers;
  std::uint64_t completed_puts;  ///< the latest Signal::put_number

  CallHistory call_history;
};

/// How the blocks of a launch count each other. All are zero between launches.
struct BlockCounts {
  std::uint64_t exit_balance;  ///< zero again once all have ended (device/poison.hpp)
  std::uint64_t failed;
  std::uint64_t due_complete;  ///< in a stage of a group, until all are (algorithms/p2p/send_receive.hpp)
};

/// Where each peer's stores arrive. A rank that has peer memory with only some of its peers has a second
/// window, of the same layout, in host memory.
struct Inboxes {
  /// By peer: the distance from the rank's first window to the one that the peer writes. Null if all are 0.
  const std::ptrdiff_t* offsets = nullptr;

  /// `address` is in the first window.
  template <class Byte>
  [[nodiscard]] constexpr Byte* from(int peer, Byte* address) const {
    return offsets != nullptr ? address + offsets[peer] : address;
  }
};

/// Graphs hold copies of this, so whatever can change, such as a window's address, lies behind a pointer.
/// What the smallest call reads lies together at the start.
struct DeviceComm {
  std::byte* const* staging = nullptr;  ///< every rank's window, as this device sees it
  ChannelState* channels = nullptr;
  std::uint64_t* faulted = nullptr;  ///< in device memory; counts the lanes that have failed
  BlockCounts* counts = nullptr;
  int rank = 0;
  StagingLayout layout;
  FifoState* fifo_states = nullptr;  ///< [channel][traffic][peer]
  KernelStatus* status = nullptr;
  std::uint64_t timeout_ticks = 0;  ///< clock ticks that one wait may last; 0 is no limit
  std::uint64_t stall_ticks = 0;    ///< ticks after which a wait is reported to the host
  bool replayed = false;            ///< the launch is in a graph of the application's

  FifoState* signals = nullptr;  ///< [peer]: one-sided signals sent and awaited
  /// A row for each registered buffer: its address as each rank sees it, then its serial number.
  std::uint64_t* registrations = nullptr;
  std::byte** peer_buffers = nullptr;     ///< [channel][input, output][peer], during a collective
  std::uint64_t* fusion_state = nullptr;  ///< [channel], during a fusion
  Trace trace;
  const FifoEnd* fifo_ends = nullptr;  ///< [traffic][peer]
  ProxyFifo* proxy_fifos = nullptr;
  RankMap rank_map;
  RoundHeader* weights = nullptr;      ///< [channel][source], during a hop
  std::byte* bounce_buffer = nullptr;  ///< a piece for each channel
  Inboxes inboxes;

  [[nodiscard]] constexpr int ranks() const { return layout.ranks(); }

  /// The rank `steps` places after this one, for steps from 0 to ranks().
  [[nodiscard]] constexpr int rank_after(int steps) const {
    return rank + steps < ranks() ? rank + steps : rank + steps - ranks();
  }

  [[nodiscard]] constexpr int fifo_index(Traffic traffic, int peer) const {
    return static_cast<int>(traffic) * ranks() + peer;
  }
  [[nodiscard]] constexpr const FifoEnd& p2p_fifo(int peer) const {
    return fifo_ends[fifo_index(Traffic::kMessages, peer)];
  }
  [[nodiscard]] constexpr FifoState& fifo_state(std::uint32_t channel, Traffic traffic, int peer) const {
    return fifo_states[std::size_t{channel} * 2 * ranks() + fifo_index(traffic, peer)];
  }
};

}  // namespace tutti
