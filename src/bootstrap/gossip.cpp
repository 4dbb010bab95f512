#include "bootstrap/gossip.hpp"

#include <algorithm>

namespace tutti::bootstrap {
namespace {

static_assert(GossipMessage::kMaxBytes <= Multiplexer::kMaxMessageBytes);

constexpr int kStrideFactor = 16;  ///< between the distances of a rank's neighbours
constexpr std::chrono::milliseconds kMonitorConnectTimeout{500};
constexpr std::chrono::milliseconds kCloseTimeout{200};

GossipMessage departure_message(int peer) {
  return {GossipMessage::Kind::kDeparture, peer, "has left the communicator or ended"};
}

}  // namespace

Gossip::Gossip(Listener& own, int rank, int ranks)
    : listener_(own), rank_(rank), ranks_(ranks), sent_{{GossipMessage::Kind::kCallHistory, rank}} {}

Gossip::~Gossip() {
  if (!sent_close_) return;
  try {
    const Clock::time_point deadline = Clock::now() + kCloseTimeout;
    for (Edge& edge : edges_) edge.connection.close();
    for (const Edge& edge : edges_) edge.connection.wait_until_closed(deadline);
  } catch (const std::exception&) {
    return;  // kClose has been sent already
  }
}

void Gossip::connect_to_neighbours(const std::function<const BootstrapHandle&(int rank)>& listener_of) {
  for (int stride = 1; stride < ranks_; stride *= kStrideFactor) {
    const int peer = (rank_ + stride) % ranks_;
    if (!connect_edge(peer, listener_of(peer), Edge::Origin::kNeighbour, Socket::kConnectTime))
      throw departure_message(peer).as_error();
  }
}

bool Gossip::needs_connection_to(int peer) const {
  const std::scoped_lock lock(mutex_);
  return !sent_close_ && peer != rank_ && std::ranges::none_of(edges_, [&](const Edge& edge) {
    return edge.peer == peer && edge.origin != Edge::Origin::kIncoming;
  });
}

void Gossip::monitor(int peer, const BootstrapHandle& listener) {
  if (!needs_connection_to(peer)) return;
  if (!unreachable_ || unreachable_->first != peer) unreachable_.emplace(peer, Clock::now());
  try {
    const bool connected = connect_edge(peer, listener, Edge::Origin::kMonitored, kMonitorConnectTimeout);
    unreachable_.reset();
    const std::scoped_lock lock(mutex_);
    if (!connected) received_.push_back(departure_message(peer));
  } catch (const Error& error) {
    if (error.code() != ncclRemoteError) unreachable_.reset();  // a local error, not the peer's
    const std::scoped_lock lock(mutex_);
    if (unreachable_ && Clock::now() - unreachable_->second > listener_.host_timeout())
      broadcast(unreachable_message(peer));
  }
}

bool Gossip::connect_edge(int peer, const BootstrapHandle& listener, Edge::Origin origin,
                          std::chrono::milliseconds time) {
  std::optional<LogicalConnection> connection = listener_.open_gossip(listener, rank_, ranks_, time);
  if (!connection) return false;
  const std::scoped_lock lock(mutex_);
  for (Edge& edge : edges_) {  // the peer closes a connection when it receives kClose
    if (edge.origin == Edge::Origin::kMonitored && !std::exchange(edge.closing, true))
      edge.connection.send(GossipMessage{GossipMessage::Kind::kClose, rank_}.bytes());
  }
  add_edge({std::move(*connection), peer, origin});
  return true;
}

void Gossip::accept_incoming() {
  for (auto& [connection, peer] : listener_.take_gossip()) {
    if (peer < ranks_) add_edge({std::move(connection), peer, Edge::Origin::kIncoming, /*established=*/true});
  }
}

void Gossip::add_edge(Edge edge) {
  for (const GossipMessage& message : sent_) edge.connection.send(message.bytes());
  edges_.push_back(std::move(edge));
}

/// Each kCallHistory replaces the one before, so it can wait while the peer does not read.
void Gossip::send_call_history(Edge& edge) {
  if (!edge.call_history_due || edge.closing || sent_close_ || edge.connection.is_congested()) return;
  edge.connection.send(sent_.front().bytes());
  edge.call_history_due = false;
}

std::vector<GossipMessage> Gossip::receive() {
  const std::scoped_lock lock(mutex_);
  accept_incoming();
  edges_.remove_if([this](Edge& edge) { return !receive_from(edge); });
  for (Edge& edge : edges_) send_call_history(edge);
  return std::exchange(received_, {});
}

bool Gossip::receive_from(Edge& edge) {
  while (const auto bytes = edge.connection.receive()) {
    const std::optional<GossipMessage> message = GossipMessage::read(*bytes, ranks_);
    if (!message || message->kind == GossipMessage::Kind::kClose) return false;
    edge.established = true;
    handle_message(*message);
  }
  const Multiplexer::End end = edge.connection.end();
  if (end == Multiplexer::End::kNone) return true;
  if (end != Multiplexer::End::kRejected && !edge.closing && !sent_close_) report_closed_edge(edge);
  return false;
}

void Gossip::handle_message(const GossipMessage& message) {
  if (message.kind == GossipMessage::Kind::kRankLost) {
    broadcast(message);
  } else if (message.kind != GossipMessage::Kind::kFailure || broadcast(message)) {
    received_.push_back(message);
  }
}

void Gossip::report_closed_edge(const Edge& edge) {
  if (edge.connection.end() == Multiplexer::End::kUnreachable) {
    broadcast(unreachable_message(edge.peer));
  } else if (edge.established) {
    broadcast({GossipMessage::Kind::kRankLost, edge.peer,
               "has ended or been killed, without destroying its communicator"});
  } else {
    received_.push_back(departure_message(edge.peer));
  }
}

GossipMessage Gossip::unreachable_message(int peer) const {
  return {GossipMessage::Kind::kRankLost, peer,
          fmt::format("is cut off: its host has not answered rank {} for {} s (TUTTI_HOST_TIMEOUT)", rank_,
                      listener_.host_timeout().count())};
}

void Gossip::send(const GossipMessage& message) {
  const std::scoped_lock lock(mutex_);
  accept_incoming();
  broadcast(message);
}

bool Gossip::broadcast(const GossipMessage& message) {
  if (sent_close_) return false;
  if (message.kind == GossipMessage::Kind::kFailure && std::exchange(sent_failure_, true)) return false;
  if (message.kind == GossipMessage::Kind::kRankLost &&
      !loss_times_.emplace(message.rank, Clock::now()).second)
    return false;
  sent_close_ = message.kind == GossipMessage::Kind::kClose;
  (message.kind == GossipMessage::Kind::kCallHistory ? sent_.front() : sent_.emplace_back()) = message;
  const std::vector<std::byte> bytes = message.bytes();
  for (Edge& edge : edges_) {
    if (message.kind == GossipMessage::Kind::kCallHistory) {
      edge.call_history_due = true;
      send_call_history(edge);
    } else if (!edge.closing) {
      edge.connection.send(bytes);
    }
  }
  return true;
}

std::vector<GossipMessage> Gossip::lost_ranks() const {
  const std::scoped_lock lock(mutex_);
  std::vector<GossipMessage> due;
  std::ranges::copy_if(sent_, std::back_inserter(due), [&](const GossipMessage& message) {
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
