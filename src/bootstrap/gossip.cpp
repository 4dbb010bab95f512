#include "bootstrap/gossip.hpp"

#include <algorithm>

namespace tutti::bootstrap {
namespace {

static_assert(GossipMessage::kMaxBytes <= Multiplexer::kMaxMessageBytes);

constexpr int kStrideFactor = 16;
constexpr std::chrono::milliseconds kMonitorConnectTime{500};
constexpr std::chrono::milliseconds kLingerTime{200};

GossipMessage departure_message(int peer) {
  return {GossipMessage::Kind::kDeparture, peer, "has left the communicator or ended"};
}

}  // namespace

Gossip::Gossip(Listener& own, int rank, int ranks)
    : own_(own), rank_(rank), ranks_(ranks), history_{{GossipMessage::Kind::kCallHistory, rank}} {}

Gossip::~Gossip() {
  if (!sent_close_) return;
  try {
    const Clock::time_point deadline = Clock::now() + kLingerTime;
    for (Link& link : links_) link.connection.close();
    for (const Link& link : links_) link.connection.wait_until_closed(deadline);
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

bool Gossip::needs_link_to(int peer) const {
  const std::scoped_lock lock(mutex_);
  return !sent_close_ && peer != rank_ && std::ranges::none_of(links_, [&](const Link& link) {
    return link.peer == peer && link.origin != Link::Origin::kAdopted;
  });
}

void Gossip::monitor(int peer, const BootstrapHandle& listener) {
  if (!needs_link_to(peer)) return;
  if (!unreachable_ || unreachable_->first != peer) unreachable_.emplace(peer, Clock::now());
  try {
    const bool connected = connect_link(peer, listener, Link::Origin::kMonitored, kMonitorConnectTime);
    unreachable_.reset();
    const std::scoped_lock lock(mutex_);
    if (!connected) received_.push_back(departure_message(peer));
  } catch (const Error& error) {
    if (error.code() != ncclRemoteError) unreachable_.reset();  // a local error, not the peer's
    const std::scoped_lock lock(mutex_);
    if (unreachable_ && Clock::now() - unreachable_->second > own_.host_timeout())
      broadcast(unreachable_message(peer));
  }
}

bool Gossip::connect_link(int peer, const BootstrapHandle& listener, Link::Origin origin,
                          std::chrono::milliseconds time) {
  std::optional<LogicalConnection> connection = own_.open_gossip(listener, rank_, ranks_, time);
  if (!connection) return false;
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) {  // the peer closes a link when it receives kClose
    if (link.origin == Link::Origin::kMonitored && !std::exchange(link.closing, true))
      link.connection.send(GossipMessage{GossipMessage::Kind::kClose, rank_}.bytes());
  }
  add_link({std::move(*connection), peer, origin});
  return true;
}

void Gossip::adopt_links() {
  for (auto& [connection, peer] : own_.take_gossip()) {
    if (peer < ranks_) add_link({std::move(connection), peer, Link::Origin::kAdopted, true});
  }
}

void Gossip::add_link(Link link) {
  for (const GossipMessage& message : history_) link.connection.send(message.bytes());
  links_.push_back(std::move(link));
}

/// Each kCallHistory replaces the one before, so it can wait while the peer does not read.
void Gossip::send_call_history(Link& link) {
  if (!link.history_due || link.closing || sent_close_ || link.connection.is_congested()) return;
  link.connection.send(history_.front().bytes());
  link.history_due = false;
}

std::vector<GossipMessage> Gossip::receive() {
  const std::scoped_lock lock(mutex_);
  adopt_links();
  links_.remove_if([this](Link& link) { return !receive_from(link); });
  for (Link& link : links_) send_call_history(link);
  return std::exchange(received_, {});
}

bool Gossip::receive_from(Link& link) {
  while (const auto bytes = link.connection.receive()) {
    const std::optional<GossipMessage> message = GossipMessage::read(*bytes, ranks_);
    if (!message || message->kind == GossipMessage::Kind::kClose) return false;
    link.established = true;
    handle_message(*message);
  }
  const Multiplexer::End end = link.connection.end();
  if (end == Multiplexer::End::kNone) return true;
  if (end != Multiplexer::End::kRejected && !link.closing && !sent_close_) report_closed_link(link);
  return false;
}

void Gossip::handle_message(const GossipMessage& message) {
  if (message.kind == GossipMessage::Kind::kRankLost) {
    broadcast(message);
  } else if (message.kind != GossipMessage::Kind::kFailure || broadcast(message)) {
    received_.push_back(message);
  }
}

void Gossip::report_closed_link(const Link& link) {
  if (link.connection.end() == Multiplexer::End::kUnreachable) {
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
                      own_.host_timeout().count())};
}

void Gossip::send(const GossipMessage& message) {
  const std::scoped_lock lock(mutex_);
  adopt_links();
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
    if (message.kind == GossipMessage::Kind::kCallHistory) {
      link.history_due = true;
      send_call_history(link);
    } else if (!link.closing) {
      link.connection.send(bytes);
    }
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
