// The layout of a rank's window: the memory that its peers write and it alone reads.
//
// A window is cut into channels. Block b of a kernel uses channel b and speaks only to block b of its
// peers. For each peer a channel has packet slots and bulk slots (two phases, twice over, so that
// consecutive rounds alternate) and a pipe (a queue with credits, for sends and for the ring). At the end
// there is a word for each peer's one-sided signals.
#pragma once

#include <cstdint>

namespace tutti {

/// Eight bytes of payload as two packets. A packet is four bytes and a flag in one aligned 8-byte
/// store, the widest that every link delivers whole, so a reader that sees the flag has the data.
struct alignas(16) Packets {
  std::uint64_t low;
  std::uint64_t high;

  static constexpr Packets of(std::uint64_t payload, std::uint32_t flag) {
    const std::uint64_t mark = std::uint64_t{flag} << 32;
    return {mark | (payload & 0xffffffff), mark | (payload >> 32)};
  }
  [[nodiscard]] constexpr bool carry(std::uint32_t flag) const {
    return static_cast<std::uint32_t>(low >> 32) == flag && static_cast<std::uint32_t>(high >> 32) == flag;
  }
  [[nodiscard]] constexpr std::uint64_t payload() const { return (low & 0xffffffff) | (high << 32); }
};

inline constexpr std::uint32_t kPayloadBytes = 8;

/// Opens every round. It heads a packet slot, so the smallest messages share its cache line.
struct Greeting {
  Packets signature;
  Packets weight;  ///< or terms
};

/// The two halves of a two-shot round. One-shot uses the first.
enum class Phase : std::uint8_t { kScatter, kGather };

inline constexpr std::uint32_t kLineBytes = 128;  ///< keeps different writers off one cache line
inline constexpr std::uint32_t kPipeDepth = 2;
inline constexpr std::uint32_t kMostChannels = 64;

/// Offsets into a window. All ranks of a communicator have the same geometry.
class Geometry {
 public:
  /// Payload bytes in one slot of each sort: multiples of kLineBytes.
  struct Slots {
    std::uint32_t packet = 0;
    std::uint32_t bulk = 0;
    std::uint32_t pipe = 0;
  };

  constexpr Geometry() = default;
  constexpr Geometry(int ranks, std::uint32_t channels, Slots slots)
      : ranks_(static_cast<std::uint32_t>(ranks)),
        channels_(channels),
        slots_(slots),
        bulk_area_(channels * 4 * ranks_ * packet_pitch()),
        pipe_area_(bulk_area_ + channels * 4 * ranks_ * slots.bulk) {}

  [[nodiscard]] constexpr int ranks() const { return static_cast<int>(ranks_); }
  [[nodiscard]] constexpr std::uint32_t channels() const { return channels_; }
  [[nodiscard]] constexpr Slots slots() const { return slots_; }
  [[nodiscard]] constexpr std::uint32_t window_bytes() const { return signal(ranks()); }

  /// From one source's packet slot to the next one's.
  [[nodiscard]] constexpr std::uint32_t packet_pitch() const { return kLineBytes + 2 * slots_.packet; }

  [[nodiscard]] constexpr std::uint32_t greeting(std::uint32_t channel, std::uint32_t round,
                                                 int source) const {
    return slot(channel, round, Phase::kScatter, source) * packet_pitch();
  }
  [[nodiscard]] constexpr std::uint32_t packet_slot(std::uint32_t channel, std::uint32_t round, Phase phase,
                                                    int source) const {
    return slot(channel, round, phase, source) * packet_pitch() + std::uint32_t{sizeof(Greeting)};
  }
  [[nodiscard]] constexpr std::uint32_t bulk_slot(std::uint32_t channel, std::uint32_t round, Phase phase,
                                                  int source) const {
    return bulk_area_ + slot(channel, round, phase, source) * slots_.bulk;
  }

  /// A pipe's marks and slots lie in the receiver's window, its credits in the sender's.
  [[nodiscard]] constexpr std::uint32_t pipe_mark(std::uint32_t channel, int pipe_index,
                                                  std::uint32_t position) const {
    return pipe(channel, pipe_index) + position * std::uint32_t{sizeof(Packets)};
  }
  [[nodiscard]] constexpr std::uint32_t pipe_credit(std::uint32_t channel, int pipe_index,
                                                    std::uint32_t position) const {
    return pipe_mark(channel, pipe_index, position) + kLineBytes;
  }
  [[nodiscard]] constexpr std::uint32_t pipe_slot(std::uint32_t channel, int pipe_index,
                                                  std::uint32_t position) const {
    return pipe(channel, pipe_index) + 2 * kLineBytes + position * slots_.pipe;
  }

  [[nodiscard]] constexpr std::uint32_t signal(int source) const {
    return pipe(channels_, 0) + static_cast<std::uint32_t>(source) * kLineBytes;
  }

 private:
  [[nodiscard]] constexpr std::uint32_t slot(std::uint32_t channel, std::uint32_t round, Phase phase,
                                             int source) const {
    const std::uint32_t row = channel * 4 + round % 2 * 2 + static_cast<std::uint32_t>(phase);
    return row * ranks_ + static_cast<std::uint32_t>(source);
  }
  [[nodiscard]] constexpr std::uint32_t pipe(std::uint32_t channel, int index) const {
    const std::uint32_t pitch = 2 * kLineBytes + kPipeDepth * slots_.pipe;
    return pipe_area_ + (channel * ranks_ + static_cast<std::uint32_t>(index)) * pitch;
  }

  std::uint32_t ranks_ = 1;
  std::uint32_t channels_ = 1;
  Slots slots_;
  std::uint32_t bulk_area_ = 0;
  std::uint32_t pipe_area_ = 0;
};

}  // namespace tutti
