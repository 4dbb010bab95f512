// What ranks tell each other over gossip connections, and its encoding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/error.hpp"

namespace tutti::bootstrap {

struct GossipMessage {
  enum class Kind : std::uint8_t {
    // Not forwarded by the receiver.
    kCallHistory,  ///< the sender's state: sent first on each connection, and again when it changes
    kDeparture,    ///< the sender makes no more calls
    kClose,        ///< the receiver may close the connection
    // Forwarded to all ranks.
    kFailure,   ///< the communicator has failed on `rank`
    kRankLost,  ///< `rank` has died, aborted or become unreachable
  };
  static constexpr std::size_t kMaxBytes = 2048;

  Kind kind = Kind::kCallHistory;
  int rank = 0;
  std::string body{};  ///< the error text that follows "rank N"; for kCallHistory, the sender's state
  ncclResult_t code = ncclRemoteError;

  [[nodiscard]] Error as_error() const;

  [[nodiscard]] std::vector<std::byte> bytes() const;
  /// Empty unless `bytes` is a valid message about a rank below `ranks`.
  static std::optional<GossipMessage> read(std::span<const std::byte> bytes, int ranks);
};

}  // namespace tutti::bootstrap
