// What a kernel asks of the proxy, and what one proxy tells another.
#pragma once

#include <cstdint>

#include "layout/staging.hpp"

namespace tutti {

/// Two ranks have a pipe for each, so that a collective never meets a message that is waiting.
enum class Traffic : std::uint8_t { kMessages, kCollectives };

inline constexpr std::uint32_t kMaxNetChannels = 16;

/// It fits the 32 bits that every fabric can deliver with a write.
struct ProxyRequest {
  enum class Type : std::uint8_t {
    kPiece,
    kSplitPiece,  ///< of a piece whose mark and data travel apart
    kCredit,
    kSignal,
    kClose,
    kQuery,   ///< asks to be told when the peer has arrived at a collective
    kAnswer,  ///< to that
  };

  Type type = Type::kPiece;
  int peer = 0;  ///< the rank at the other end
  Traffic traffic = Traffic::kMessages;
  std::uint32_t channel = 0;
  std::uint32_t slot = 0;
  std::uint32_t credits = 0;  ///< between proxies: a bit for each slot that has been emptied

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
/// has a packed ProxyRequest in its low half and the piece's bytes in its high half. Its flag is the lap of
/// the queue, from 1. Credits bound how many entries pipes can have in it, and it has room for kSignals
/// signals or queries.
struct ProxyFifo {
  static constexpr std::uint64_t kSignals = 64;

  ReadyFlag* entries = nullptr;
  const std::uint64_t* taken = nullptr;  ///< by the proxy
  std::uint64_t capacity = 0;
  std::uint64_t* arrived = nullptr;  ///< for the proxy: the latest collective for which this rank is ready
  std::uint64_t posted = 0;
};

}  // namespace tutti
