// The layout of a rank's staging buffer: the memory into which its peers write the data that it reads.
//
// The buffer is divided into channels. Block b of a kernel uses channel b and communicates only with block b
// of its peers. For each peer, a channel has four slots of each protocol (one of each SlotKind in
// each of two sets, which rounds use in turn) and a FIFO with credits, for sends and routed collectives.
// device/channel.hpp says why slots are safe to reuse. Simple on a CPU uses only the first set.
#pragma once

#include <array>
#include <cstdint>

namespace tutti {

/// Eight bytes of payload in the LL protocol. Each half holds four bytes of data and a flag, since an
/// aligned 8-byte word is the widest that every link delivers atomically. So a reader that sees a flag also
/// has the data, without a fence.
struct alignas(16) LlLine {
  std::uint64_t low;
  std::uint64_t high;

  static constexpr LlLine of(std::uint64_t payload, std::uint32_t flag) {
    const std::uint64_t ready_flag = std::uint64_t{flag} << 32;
    return {ready_flag | (payload & 0xffffffff), ready_flag | (payload >> 32)};
  }
  [[nodiscard]] constexpr bool has_flag(std::uint32_t flag) const {
    return static_cast<std::uint32_t>(low >> 32) == flag && static_cast<std::uint32_t>(high >> 32) == flag;
  }
  /// Zero if both halves carry `flag`.
  [[nodiscard]] constexpr std::uint32_t flag_difference(std::uint32_t flag) const {
    return (static_cast<std::uint32_t>(low >> 32) ^ flag) | (static_cast<std::uint32_t>(high >> 32) ^ flag);
  }
  [[nodiscard]] constexpr std::uint64_t payload() const { return (low & 0xffffffff) | (high << 32); }
};

inline constexpr std::uint32_t kLlWordBytes = 8;

/// Sent to every peer in every round (device/channel.hpp). It is at the start of an LL slot, so the smallest
/// payloads share its cache line.
struct RoundHeader {
  LlLine signature;
  /// The sender's PreMulSum scalar if those differ by rank, else Work::fusion_hash.
  LlLine weight_or_hash;
};

/// Which of a sender's two slots in a set: that for its input, or that for what it has reduced. One-shot
/// needs only the first. A fusion borrows the second, and so does a Simple piece that is larger than a slot.
enum class SlotKind : std::uint8_t { kInput, kResult };

inline constexpr std::uint32_t kCacheLineBytes = 128;  ///< keeps different writers off one cache line
inline constexpr std::uint32_t kMaxChannels = 64;
inline constexpr int kMaxLamportRanks = 8;  ///< a thread has a register for each rank's line

/// The number of slots in a FIFO within a host, and in a FIFO between hosts.
inline constexpr std::uint32_t kFifoDepth = 2;
inline constexpr std::uint32_t kNetFifoDepth = 4;

/// Tells the receiver that a FIFO slot is full, and carries the piece's PieceHeader.
struct ReadyFlag {
  LlLine tag;      ///< a collective's signature, or the size of a whole message
  LlLine call;     ///< the collective's number, and a fusion's hash (device/hop_fifos.hpp)
  LlLine weight;   ///< the factor that has yet to be applied to the piece
  LlLine request;  ///< used only in a ProxyFifo (layout/proxy_fifo.hpp)
};

/// The payloads of a ReadyFlag. A point-to-point message uses only `tag`.
struct PieceHeader {
  std::uint64_t tag = 0;
  std::uint64_t call = 0;
  std::uint64_t weight = 0;
};

/// The flags that a rank polls at its end of a FIFO. The data slots follow in memory.
struct FifoControl {
  std::array<ReadyFlag, kNetFifoDepth> ready_flags;                    ///< for incoming pieces
  alignas(kCacheLineBytes) std::array<LlLine, kNetFifoDepth> credits;  ///< for outgoing pieces
  alignas(kCacheLineBytes) std::uint64_t signals;  ///< counts the peer's one-sided signals
  /// The latest collective at which the peer is known to have arrived (device/arrival.hpp).
  std::uint64_t arrived;
  std::uint64_t failed;  ///< set once the peer's block has failed in zero copy
  /// Between hosts, the proxies update `arrived` by sending each other queries and answers in these words.
  std::uint64_t query_out, query_in, answer_out, answer_in;
};

/// Computes offsets into a staging buffer. All ranks of a communicator have the same layout.
class StagingLayout {
 public:
  /// Payload bytes in one slot of each type: multiples of kCacheLineBytes.
  struct Slots {
    std::uint32_t ll = 0;
    std::uint32_t simple = 0;
    std::uint32_t fifo = 0;
  };

  constexpr StagingLayout() = default;
  constexpr StagingLayout(int ranks, std::uint32_t channels, Slots slots)
      : ranks_(static_cast<std::uint32_t>(ranks)),
        channels_(channels),
        slots_(slots),
        lamport_area_(channels * kSlotsPerSender * ranks_ * ll_pitch()),
        simple_area_(lamport_area_ + channels * kSlotsPerSender * ranks_ * lamport_bytes()),
        fifo_area_(simple_area_ + channels * kSlotsPerSender * ranks_ * slots.simple) {}

  /// The ranks that a channel has slots for. In FabricModel::neighbour_layout it is twice the ranks of a
  /// host, because each has a FIFO for messages and one for collectives (Traffic).
  [[nodiscard]] constexpr int ranks() const { return static_cast<int>(ranks_); }
  /// A specialized kernel stores its constant number of ranks here, so that the compiler can fold it.
  constexpr void assume_ranks(int ranks) { ranks_ = static_cast<std::uint32_t>(ranks); }
  [[nodiscard]] constexpr std::uint32_t channels() const { return channels_; }
  [[nodiscard]] constexpr Slots slots() const { return slots_; }
  [[nodiscard]] constexpr std::uint32_t staging_bytes() const {
    return fifo(0) + channels_ * channel_pitch();
  }

  /// The distance between the LL slots of consecutive sources.
  [[nodiscard]] constexpr std::uint32_t ll_pitch() const { return kCacheLineBytes + 2 * slots_.ll; }

  /// The same for Simple. A source's result slot follows its input slot, so one piece can fill both.
  [[nodiscard]] constexpr std::uint32_t simple_pitch() const { return 2 * slots_.simple; }

  /// The size of a Lamport slot. An LL slot has room for a word for each of its lines
  /// (device/lamport_lines.hpp).
  [[nodiscard]] constexpr std::uint32_t lamport_bytes() const {
    return ranks() > 1 && ranks() <= kMaxLamportRanks ? 4 * slots_.ll : 0;
  }

  [[nodiscard]] constexpr std::uint32_t header(std::uint32_t channel, std::uint32_t round, int source) const {
    return slot(channel, round, SlotKind::kInput, source) * ll_pitch();
  }
  [[nodiscard]] constexpr std::uint32_t ll_slot(std::uint32_t channel, std::uint32_t round,
                                                SlotKind slot_kind, int source) const {
    return slot(channel, round, slot_kind, source) * ll_pitch() + std::uint32_t{sizeof(RoundHeader)};
  }
  [[nodiscard]] constexpr std::uint32_t lamport_slot(std::uint32_t channel, std::uint32_t round,
                                                     SlotKind slot_kind, int source) const {
    return lamport_area_ + slot(channel, round, slot_kind, source) * lamport_bytes();
  }
  [[nodiscard]] constexpr std::uint32_t simple_slot(std::uint32_t channel, std::uint32_t round,
                                                    SlotKind slot_kind, int source) const {
    const auto in_set = static_cast<std::uint32_t>(2 * source + static_cast<int>(slot_kind));
    return simple_area_ + (slot(channel, round, SlotKind::kInput, 0) + in_set) * slots_.simple;
  }

  /// The offset of FIFO `index` on channel 0. Each further channel adds channel_pitch().
  [[nodiscard]] constexpr std::uint32_t fifo(int index) const {
    return fifo_area_ + static_cast<std::uint32_t>(index) * fifo_pitch();
  }
  [[nodiscard]] constexpr std::uint32_t channel_pitch() const { return ranks_ * fifo_pitch(); }

 private:
  static constexpr std::uint32_t kSlotsPerSender = 4;  ///< of each protocol: two sets of two kinds

  [[nodiscard]] constexpr std::uint32_t slot(std::uint32_t channel, std::uint32_t round, SlotKind slot_kind,
                                             int source) const {
    const std::uint32_t row =
        channel * kSlotsPerSender + round % 2 * 2 + static_cast<std::uint32_t>(slot_kind);
    return row * ranks_ + static_cast<std::uint32_t>(source);
  }
  [[nodiscard]] constexpr std::uint32_t fifo_pitch() const {
    return std::uint32_t{sizeof(FifoControl)} + kFifoDepth * slots_.fifo;
  }

  std::uint32_t ranks_ = 1;
  std::uint32_t channels_ = 1;
  Slots slots_;
  // The offsets of what follows the LL slots.
  std::uint32_t lamport_area_ = 0;
  std::uint32_t simple_area_ = 0;
  std::uint32_t fifo_area_ = 0;
};

}  // namespace tutti
