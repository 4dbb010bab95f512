#include "bootstrap/gossip_message.hpp"

#include <algorithm>
#include <cstring>

namespace tutti::bootstrap {
namespace {

/// Precedes the body of a serialized GossipMessage.
struct GossipHeader {
  std::uint16_t kind;
  std::uint16_t code;
  std::int32_t rank;
};

}  // namespace

Error GossipMessage::as_error() const { return {code, fmt::format("rank {} {}", rank, body)}; }

std::vector<std::byte> GossipMessage::bytes() const {
  const GossipHeader header{static_cast<std::uint16_t>(kind), static_cast<std::uint16_t>(code), rank};
  std::vector<std::byte> all(std::min(sizeof header + body.size(), kMaxBytes));
  std::memcpy(all.data(), &header, sizeof header);
  std::memcpy(all.data() + sizeof header, body.data(), all.size() - sizeof header);
  return all;
}

std::optional<GossipMessage> GossipMessage::read(std::span<const std::byte> bytes, int ranks) {
  GossipHeader header{};
  if (bytes.size() < sizeof header || bytes.size() > kMaxBytes) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.kind > static_cast<int>(Kind::kRankLost) || header.rank < 0 || header.rank >= ranks)
    return std::nullopt;
  if (header.code != ncclRemoteError && header.code != ncclInvalidUsage && header.code != ncclTimeout)
    return std::nullopt;
  const auto rest = bytes.subspan(sizeof header);
  return GossipMessage{static_cast<Kind>(header.kind), header.rank,
                       std::string(reinterpret_cast<const char*>(rest.data()), rest.size()),
                       static_cast<ncclResult_t>(header.code)};
}

}  // namespace tutti::bootstrap
