#include "bootstrap/gossip.hpp"

#include <poll.h>

#include <algorithm>

#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

constexpr int kStrideFactor = 16;
constexpr std::chrono::milliseconds kMonitorConnectTime{500};
constexpr std::chrono::milliseconds kLingerTime{200};

/// Precedes the body of a serialized GossipMessage.
struct GossipHeader {
  std::uint16_t kind;
  std::uint16_t code;
  std::int32_t rank;
};

GossipMessage departure_message(int peer) {
  return {GossipMessage::Kind::kDeparture, peer, "has left the communicator or ended"};
}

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

Gossip::Gossip(int rank, int ranks, std::chrono::seconds host_timeout)
    : rank_(rank),
      ranks_(ranks),
      host_timeout_(host_timeout),
      history_{{GossipMessage::Kind::kCallHistory, rank}} {}

Gossip::~Gossip() {
  try {
    const Clock::time_point deadline = Clock::now() + kLingerTime;
    while (sent_close_ && !links_.empty() && Clock::now() < deadline) listen(kLingerTime / 10);
  } catch (const std::exception&) {
    return;  // kClose has been sent already
  }
}

void Gossip::connect_to_neighbours(const std::function<const BootstrapHandle&(int rank)>& listener_of) {
  for (int stride = 1; stride < ranks_; stride *= kStrideFactor) {
    const int peer = (rank_ + stride) % ranks_;
    if (!connect_link(peer, listener_of(peer), Link::Origin::kNeighbour, Socket::kConnectTime))
      throw departure_message(peer).as_error();
  }
}

void Gossip::monitor(int peer, const BootstrapHandle& listener) {
  if (const std::scoped_lock lock(mutex_);
      sent_close_ || peer == rank_ || std::ranges::any_of(links_, [&](const Link& link) {
        return link.peer == peer && link.origin != Link::Origin::kAdopted;
      })) {
    return;
  }
  if (!unreachable_ || unreachable_->first != peer) unreachable_.emplace(peer, Clock::now());
  try {
    const bool connected = connect_link(peer, listener, Link::Origin::kMonitored, kMonitorConnectTime);
    unreachable_.reset();
    const std::scoped_lock lock(mutex_);
    if (!connected) received_.push_back(departure_message(peer));
  } catch (const Error& error) {
    if (error.code() != ncclRemoteError) unreachable_.reset();  // a local error, not the peer's
    const std::scoped_lock lock(mutex_);
    if (unreachable_ && Clock::now() - unreachable_->second > host_timeout_)
      broadcast(unreachable_message(peer));
  }
}

bool Gossip::connect_link(int peer, const BootstrapHandle& listener, Link::Origin origin,
                          std::chrono::milliseconds time) {
  std::optional<Socket> socket = Socket::connect(listener.address, time);
  if (!socket) return false;
  socket->set_host_timeout(host_timeout_);
  Connection connection(std::move(*socket));
  connection.send(bytes_of(Hello{listener.secret, listener.exchange_id, process_identity(), rank_, ranks_,
                                 kProtocolVersion, Hello::Purpose::kGossip}));
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) {  // the peer closes a link when it receives kClose
    if (link.origin == Link::Origin::kMonitored && !std::exchange(link.closing, true))
      link.connection.send(GossipMessage{GossipMessage::Kind::kClose, rank_}.bytes());
  }
  add_link({std::move(connection), peer, origin});
  return true;
}

void Gossip::adopt(Connection connection, int peer) {
  const std::scoped_lock lock(mutex_);
  if (peer < ranks_) add_link({std::move(connection), peer, Link::Origin::kAdopted, true});
  wake();
}

void Gossip::add_link(Link link) {
  for (const GossipMessage& message : history_) link.connection.send(message.bytes());
  links_.push_back(std::move(link));
}

std::vector<GossipMessage> Gossip::listen(std::chrono::milliseconds time) {
  std::vector<pollfd> poll_fds{{wakeup_.descriptor(), POLLIN, 0}};
  std::unique_lock lock(mutex_);
  for (const Link& link : links_) poll_fds.push_back({link.connection.socket().descriptor(), POLLIN, 0});
  lock.unlock();
  poll(poll_fds.data(), poll_fds.size(), static_cast<int>(time.count()));
  wakeup_.clear();

  lock.lock();
  for (Link& link : links_) receive_from(link);
  links_.remove_if([](const Link& link) { return link.connection.closed(); });
  return std::exchange(received_, {});
}

void Gossip::receive_from(Link& link) {
  while (const std::optional<Frame> frame = link.connection.receive(GossipMessage::kMaxBytes)) {
    const std::optional<GossipMessage> message =
        frame->code == ncclSuccess ? GossipMessage::read(frame->body, ranks_) : std::nullopt;
    // An error frame comes from a Listener that has run out of descriptors. Treat it as kClose.
    handle_message(link, message.value_or(GossipMessage{GossipMessage::Kind::kClose, link.peer}));
  }
  if (link.connection.closed() && !link.closing && !sent_close_) report_closed_link(link);
}

void Gossip::handle_message(Link& link, const GossipMessage& message) {
  link.established = true;
  if (message.kind == GossipMessage::Kind::kClose) {
    link.closing = true;
    link.connection.mark_closed();
  } else if (message.kind == GossipMessage::Kind::kRankLost) {
    broadcast(message);
  } else if (message.kind != GossipMessage::Kind::kFailure || broadcast(message)) {
    received_.push_back(message);
  }
}

void Gossip::report_closed_link(const Link& link) {
  if (link.connection.host_unreachable()) {
    broadcast(unreachable_message(link.peer));
  } else if (link.established) {
    broadcast({GossipMessage::Kind::kRankLost, link.peer,
               "has ended or been killed, without destroying its communicator"});
  } else {
    received_.push_back(departure_message(link.peer));
  }
}

GossipMessage Gossip::unreachable_message(int peer) const {
  return {GossipMessage::Kind::kRankLost, peer,
          fmt::format("is cut off: its host has not answered rank {} for {} s (TUTTI_HOST_TIMEOUT)", rank_,
                      host_timeout_.count())};
}

void Gossip::send(const GossipMessage& message) {
  const std::scoped_lock lock(mutex_);
  broadcast(message);
}

bool Gossip::broadcast(const GossipMessage& message) {
  if (sent_close_) return false;
  if (message.kind == GossipMessage::Kind::kFailure && std::exchange(failed_, true)) return false;
  if (message.kind == GossipMessage::Kind::kRankLost &&
      !loss_times_.emplace(message.rank, Clock::now()).second)
    return false;
  sent_close_ = message.kind == GossipMessage::Kind::kClose;
  (message.kind == GossipMessage::Kind::kCallHistory ? history_.front() : history_.emplace_back()) = message;
  const std::vector<std::byte> bytes = message.bytes();
  for (Link& link : links_) {
    if (!link.closing) link.connection.send(bytes);
  }
  return true;
}

std::vector<GossipMessage> Gossip::lost_ranks() const {
  const std::scoped_lock lock(mutex_);
  std::vector<GossipMessage> due;
  std::ranges::copy_if(history_, std::back_inserter(due), [&](const GossipMessage& message) {
    return message.kind == GossipMessage::Kind::kRankLost &&
           Clock::now() - loss_times_.at(message.rank) >= kLossDelay;
  });
  return due;
}

bool Gossip::knows_of_loss() const {
  const std::scoped_lock lock(mutex_);
  return !loss_times_.empty();
}

}  // namespace tutti::bootstrap
