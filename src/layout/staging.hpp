// The layout of a rank's window: the memory that its peers write and it alone reads.
//
// A window is cut into channels. Block b of a kernel uses channel b and speaks only to block b of its
// peers. For each peer a channel has packet slots and bulk slots (two phases, twice over, so that
// consecutive rounds alternate) and a pipe (a queue with credits, for sends and for routed collectives).
#pragma once

#include <array>
#include <cstdint>

namespace tutti {

/// Eight bytes of payload as two packets. A packet is four bytes and a flag in one aligned 8-byte
/// store, the widest that every link delivers whole, so a reader that sees the flag has the data.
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
  /// Zero if they carry `flag`.
  [[nodiscard]] constexpr std::uint32_t flag_difference(std::uint32_t flag) const {
    return (static_cast<std::uint32_t>(low >> 32) ^ flag) | (static_cast<std::uint32_t>(high >> 32) ^ flag);
  }
  [[nodiscard]] constexpr std::uint64_t payload() const { return (low & 0xffffffff) | (high << 32); }
};

inline constexpr std::uint32_t kPayloadBytes = 8;

/// Opens every round. It heads a packet slot, so the smallest messages share its cache line.
struct RoundHeader {
  LlLine signature;
  LlLine weight;  ///< or terms
};

/// The two halves of a two-shot round. One-shot uses the first.
enum class Phase : std::uint8_t { kScatter, kGather };

inline constexpr std::uint32_t kCacheLineBytes = 128;  ///< keeps different writers off one cache line
inline constexpr std::uint32_t kMaxChannels = 64;

/// The slots of a pipe in a window, and of one that crosses the fabric.
inline constexpr std::uint32_t kFifoDepth = 2;
inline constexpr std::uint32_t kNetFifoDepth = 4;

/// Says that a slot of a pipe is full.
struct ReadyFlag {
  LlLine tag;      ///< a collective's signature, or the size of a whole message
  LlLine call;     ///< the collective's number
  LlLine weight;   ///< by which the piece is yet to be multiplied
  LlLine request;  ///< for the proxy alone (layout/proxy_fifo.hpp)
};

/// The payloads of a ReadyFlag. A message has only a label.
struct PieceHeader {
  std::uint64_t tag = 0;
  std::uint64_t call = 0;
  std::uint64_t weight = 0;
};

/// What a rank polls at its end of a pipe. The slots come after it.
struct FifoControl {
  std::array<ReadyFlag, kNetFifoDepth> ready_flags;                    ///< of what comes in
  alignas(kCacheLineBytes) std::array<LlLine, kNetFifoDepth> credits;  ///< for what went out
  alignas(kCacheLineBytes) std::uint64_t signals;  ///< one-sided ones that the peer has sent
  std::uint64_t
      arrived;  ///< the latest collective for which the peer is known to be ready (device/arrival.hpp)
  std::uint64_t failed;  ///< set once the peer's block has failed in zero copy
  /// Between hosts, the proxies ask each other for `arrived` through these.
  std::uint64_t query_out, query_in, answer_out, answer_in;
};

/// Offsets into a window. All ranks of a communicator have the same geometry.
class StagingLayout {
 public:
  /// Payload bytes in one slot of each sort: multiples of kCacheLineBytes.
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
        simple_area_(channels * 4 * ranks_ * ll_pitch()),
        fifo_area_(simple_area_ + channels * 4 * ranks_ * slots.simple) {}

  [[nodiscard]] constexpr int ranks() const { return static_cast<int>(ranks_); }
  constexpr void assume_ranks(int ranks) { ranks_ = static_cast<std::uint32_t>(ranks); }
  [[nodiscard]] constexpr std::uint32_t channels() const { return channels_; }
  [[nodiscard]] constexpr Slots slots() const { return slots_; }
  [[nodiscard]] constexpr std::uint32_t staging_bytes() const {
    return fifo(0) + channels_ * channel_pitch();
  }

  /// From one source's packet slot to the next one's.
  [[nodiscard]] constexpr std::uint32_t ll_pitch() const { return kCacheLineBytes + 2 * slots_.ll; }

  [[nodiscard]] constexpr std::uint32_t header(std::uint32_t channel, std::uint32_t round, int source) const {
    return slot(channel, round, Phase::kScatter, source) * ll_pitch();
  }
  [[nodiscard]] constexpr std::uint32_t ll_slot(std::uint32_t channel, std::uint32_t round, Phase phase,
                                                int source) const {
    return slot(channel, round, phase, source) * ll_pitch() + std::uint32_t{sizeof(RoundHeader)};
  }
  [[nodiscard]] constexpr std::uint32_t simple_slot(std::uint32_t channel, std::uint32_t round, Phase phase,
                                                    int source) const {
    return simple_area_ + slot(channel, round, phase, source) * slots_.simple;
  }

  /// On channel 0, and from there to the next channel's.
  [[nodiscard]] constexpr std::uint32_t fifo(int index) const {
    return fifo_area_ + static_cast<std::uint32_t>(index) * fifo_pitch();
  }
  [[nodiscard]] constexpr std::uint32_t channel_pitch() const { return ranks_ * fifo_pitch(); }

 private:
  [[nodiscard]] constexpr std::uint32_t slot(std::uint32_t channel, std::uint32_t round, Phase phase,
                                             int source) const {
    const std::uint32_t row = channel * 4 + round % 2 * 2 + static_cast<std::uint32_t>(phase);
    return row * ranks_ + static_cast<std::uint32_t>(source);
  }
  [[nodiscard]] constexpr std::uint32_t fifo_pitch() const {
    return std::uint32_t{sizeof(FifoControl)} + kFifoDepth * slots_.fifo;
  }

  std::uint32_t ranks_ = 1;
  std::uint32_t channels_ = 1;
  Slots slots_;
  std::uint32_t simple_area_ = 0;
  std::uint32_t fifo_area_ = 0;
};

}  // namespace tutti
