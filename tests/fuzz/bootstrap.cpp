// Fuzzes bootstrap frames, sent over a socket in two parts, and the hellos and gossip messages in them.

#include "bootstrap/gossip_message.hpp"
#include "bootstrap/protocol.hpp"
#include "target.hpp"

namespace tutti::fuzz {
namespace {

using bootstrap::GossipMessage;
using bootstrap::Hello;

constexpr bootstrap::Secret kSecret{1, 2};
constexpr int kRanks = 8;

std::string frame_of(std::span<const std::byte> body) {
  const std::array<std::uint32_t, 2> header{ncclSuccess, static_cast<std::uint32_t>(body.size())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) +
         std::string(reinterpret_cast<const char*>(body.data()), body.size());
}

bool read_frame(const bootstrap::Frame& frame) {
  require(frame.body.size() <= GossipMessage::kMaxBytes && frame.as_error().code() < ncclNumResults,
          "an invalid frame");
  const std::optional<Hello> hello = bootstrap::read_hello(frame.body, kSecret);
  if (hello) {
    require(std::memcmp(frame.body.data(), &kSecret, sizeof kSecret) == 0, "a hello without the secret");
    require(hello->version != bootstrap::kProtocolVersion ||
                (hello->rank >= 0 && hello->rank < hello->ranks && hello->ranks <= kMaxRanks),
            "a hello from no rank");
  }
  const std::optional<GossipMessage> message = GossipMessage::read(frame.body, kRanks);
  if (message) {
    require(message->rank >= 0 && message->rank < kRanks && message->as_error().code() != ncclSuccess,
            "an invalid gossip message");
    require(message->bytes() == frame.body, "a gossip message changes when it is forwarded");
  }
  return hello || message;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string hello =
      frame_of(bootstrap::bytes_of(Hello{.secret = kSecret, .rank = 1, .ranks = kRanks}));
  return {hello, hello + frame_of(GossipMessage{GossipMessage::Kind::kRankLost, 3, "has ended"}.bytes())};
}

bool parse(std::string_view input) {
  auto [near, far] = bootstrap::Socket::pair();
  bootstrap::Connection connection(std::move(near));
  const auto bytes = std::as_bytes(std::span(input.substr(0, 1 << 16)));  // a send of more would block
  bool accepted = false;
  for (const auto part : {bytes.first(bytes.size() / 3), bytes.subspan(bytes.size() / 3)}) {
    require(far.send(part), "the socket has closed");
    while (const auto frame = connection.receive(GossipMessage::kMaxBytes)) accepted = read_frame(*frame);
  }
  return accepted;
}

}  // namespace tutti::fuzz
