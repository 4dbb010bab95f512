// Requests from kernels to the proxy, and between proxies.
#pragma once

#include <cstdint>

#include "layout/staging.hpp"

namespace tutti {

/// Each pair of ranks has a FIFO for each type of traffic, so a pending message never blocks a collective.
enum class Traffic : std::uint8_t { kMessages, kCollectives };

inline constexpr std::uint32_t kMaxNetChannels = 16;

/// Packs into 32 bits: the immediate data that every fabric can deliver with a write.
struct ProxyRequest {
  enum class Type : std::uint8_t {
    kPiece,
    /// A piece whose WireHeader and data are separate writes, because one end has its data in device memory.
    kSplitPiece,
    kCredit,
    kSignal,     ///< a one-sided signal
    kHandshake,  ///< between proxies; `slot` has the Handshake
    kQuery,      ///< asks for a kAnswer once the peer has arrived at a collective
    kAnswer,     ///< the reply to a kQuery
  };

  /// kDrainSecondary precedes kClose, and completes once the writes on the secondary endpoint
  /// (ofi/relay.hpp) have landed.
  enum class Handshake : std::uint8_t { kConnect, kDrainSecondary, kClose };

  static constexpr int kMaxPeers = 1 << 18;

  Type type = Type::kPiece;
  int peer = 0;  ///< the rank at the other end
  Traffic traffic = Traffic::kMessages;
  std::uint32_t channel = 0;
  std::uint32_t slot = 0;
  std::uint32_t credits = 0;  ///< between proxies: a bit for each slot that has been emptied

  static constexpr ProxyRequest of(Handshake which, int peer) {
    return {.type = Type::kHandshake, .peer = peer, .slot = static_cast<std::uint32_t>(which)};
  }
  [[nodiscard]] constexpr Handshake handshake() const { return static_cast<Handshake>(slot); }
  /// Whether a kernel of the peer is to get it.
  [[nodiscard]] constexpr bool is_payload() const {
    return type == Type::kPiece || type == Type::kSplitPiece || type == Type::kSignal;
  }

  [[nodiscard]] constexpr std::uint32_t packed() const {
    return static_cast<std::uint32_t>(type) | static_cast<std::uint32_t>(traffic) << 3 | channel << 4 |
           slot << 8 | credits << 10 | static_cast<std::uint32_t>(peer) << 14;
  }
  static constexpr ProxyRequest unpack(std::uint32_t bits) {
    return {.type = static_cast<Type>(bits % 8),
            .peer = static_cast<int>(bits >> 14),
            .traffic = static_cast<Traffic>(bits / 8 % 2),
            .channel = (bits >> 4) % kMaxNetChannels,
            .slot = (bits >> 8) % kNetFifoDepth,
            .credits = (bits >> 10) % (1U << kNetFifoDepth)};
  }
};

/// A queue in host memory from one channel's kernels to the proxy. An entry is a ReadyFlag whose `request`
/// has a packed ProxyRequest in its low half and the piece's size in its high half. The entry's flag is the
/// lap of the queue, from 1. The queue cannot overflow: credits bound the entries for pieces, and there is
/// room for kMaxSignalsAndQueries besides.
struct ProxyFifo {
  static constexpr std::uint64_t kMaxSignalsAndQueries = 64;

  ReadyFlag* entries = nullptr;
  const std::uint64_t* taken = nullptr;  ///< counts the entries that the proxy has consumed
  std::uint64_t capacity = 0;
  std::uint64_t* arrived = nullptr;  ///< for the proxy: the latest collective that this rank has arrived at
  std::uint64_t posted = 0;          ///< counts the entries that kernels have added
};

}  // namespace tutti
