#include "bootstrap/gossip.hpp"

#include <poll.h>

#include <algorithm>

#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

constexpr int kStrideFactor = 16;
constexpr std::chrono::milliseconds kDialTime{500};
constexpr std::chrono::milliseconds kLinger{200};

/// On the wire, before the body.
struct Heading {
  std::uint16_t kind;
  std::uint16_t code;
  std::int32_t rank;
};

GossipMessage notice_of_absence(int peer) {
  return {GossipMessage::Kind::kNotice, peer, "has left the communicator or ended"};
}

}  // namespace

Error GossipMessage::as_error() const { return {code, fmt::format("rank {} {}", rank, body)}; }

std::vector<std::byte> GossipMessage::bytes() const {
  const Heading heading{static_cast<std::uint16_t>(kind), static_cast<std::uint16_t>(code), rank};
  std::vector<std::byte> all(std::min(sizeof heading + body.size(), kMaxBytes));
  std::memcpy(all.data(), &heading, sizeof heading);
  std::memcpy(all.data() + sizeof heading, body.data(), all.size() - sizeof heading);
  return all;
}

std::optional<GossipMessage> GossipMessage::read(std::span<const std::byte> bytes, int ranks) {
  Heading heading{};
  if (bytes.size() < sizeof heading || bytes.size() > kMaxBytes) return std::nullopt;
  std::memcpy(&heading, bytes.data(), sizeof heading);
  if (heading.kind > static_cast<int>(Kind::kLoss) || heading.rank < 0 || heading.rank >= ranks)
    return std::nullopt;
  if (heading.code != ncclRemoteError && heading.code != ncclInvalidUsage && heading.code != ncclTimeout)
    return std::nullopt;
  const auto rest = bytes.subspan(sizeof heading);
  return GossipMessage{static_cast<Kind>(heading.kind), heading.rank,
                       std::string(reinterpret_cast<const char*>(rest.data()), rest.size()),
                       static_cast<ncclResult_t>(heading.code)};
}

Gossip::Gossip(int rank, int ranks, std::chrono::seconds host_timeout)
    : rank_(rank),
      ranks_(ranks),
      host_timeout_(host_timeout),
      told_{{GossipMessage::Kind::kHeartbeat, rank}} {}

Gossip::~Gossip() {
  try {
    const Clock::time_point deadline = Clock::now() + kLinger;
    while (parted_ && !links_.empty() && Clock::now() < deadline) listen(kLinger / 10);
  } catch (const std::exception&) {
    return;  // the farewell has been sent all the same
  }
}

void Gossip::connect_to_neighbours(const std::function<const BootstrapHandle&(int rank)>& listener_of) {
  for (int stride = 1; stride < ranks_; stride *= kStrideFactor) {
    const int peer = (rank_ + stride) % ranks_;
    if (!dial(peer, listener_of(peer), Link::Origin::kNeighbour, Socket::kConnectTime))
      throw notice_of_absence(peer).as_error();
  }
}

void Gossip::follow(int peer, const BootstrapHandle& listener) {
  if (const std::scoped_lock lock(mutex_);
      parted_ || peer == rank_ || std::ranges::any_of(links_, [&](const Link& link) {
        return link.peer == peer && link.origin != Link::Origin::kAdopted;
      })) {
    return;
  }
  if (!unreached_ || unreached_->first != peer) unreached_.emplace(peer, Clock::now());
  try {
    const bool listens = dial(peer, listener, Link::Origin::kFollowed, kDialTime);
    unreached_.reset();
    const std::scoped_lock lock(mutex_);
    if (!listens) heard_.push_back(notice_of_absence(peer));
  } catch (const Error& error) {
    if (error.code() != ncclRemoteError) unreached_.reset();  // the trouble is this host's
    const std::scoped_lock lock(mutex_);
    if (unreached_ && Clock::now() - unreached_->second > host_timeout_) spread(cut_off(peer));
  }
}

bool Gossip::dial(int peer, const BootstrapHandle& listener, Link::Origin origin,
                  std::chrono::milliseconds time) {
  std::optional<Socket> socket = Socket::connect(listener.address, time);
  if (!socket) return false;
  socket->break_after_silence(host_timeout_);
  Connection connection(std::move(*socket));
  connection.send(bytes_of(Hello{listener.secret, listener.exchange_id, process_identity(), rank_, ranks_,
                                 kProtocolVersion, Hello::Purpose::kGossip}));
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) {  // the peer closes it
    if (link.origin == Link::Origin::kFollowed && !std::exchange(link.dismissed, true))
      link.connection.send(GossipMessage{GossipMessage::Kind::kClose, rank_}.bytes());
  }
  open({std::move(connection), peer, origin});
  return true;
}

void Gossip::adopt(Connection connection, int peer) {
  const std::scoped_lock lock(mutex_);
  if (peer < ranks_) open({std::move(connection), peer, Link::Origin::kAdopted, true});
  wake();
}

void Gossip::open(Link link) {
  for (const GossipMessage& message : told_) link.connection.send(message.bytes());
  links_.push_back(std::move(link));
}

std::vector<GossipMessage> Gossip::listen(std::chrono::milliseconds time) {
  std::vector<pollfd> watched{{wakeup_.descriptor(), POLLIN, 0}};
  std::unique_lock lock(mutex_);
  for (const Link& link : links_) watched.push_back({link.connection.socket().descriptor(), POLLIN, 0});
  lock.unlock();
  poll(watched.data(), watched.size(), static_cast<int>(time.count()));
  wakeup_.clear();

  lock.lock();
  for (Link& link : links_) attend_to(link);
  links_.remove_if([](const Link& link) { return link.connection.closed(); });
  return std::exchange(heard_, {});
}

void Gossip::attend_to(Link& link) {
  while (const std::optional<Frame> frame = link.connection.receive(GossipMessage::kMaxBytes)) {
    const std::optional<GossipMessage> message =
        frame->code == ncclSuccess ? GossipMessage::read(frame->body, ranks_) : std::nullopt;
    // A failure in place of news is from a venue that has no descriptor for the link.
    take(link, message.value_or(GossipMessage{GossipMessage::Kind::kClose, link.peer}));
  }
  if (link.connection.closed() && !link.dismissed && !parted_) mourn(link);
}

void Gossip::take(Link& link, const GossipMessage& message) {
  link.answered = true;
  if (message.kind == GossipMessage::Kind::kClose) {
    link.dismissed = true;
    link.connection.hang_up();
  } else if (message.kind == GossipMessage::Kind::kLoss) {
    spread(message);
  } else if (message.kind != GossipMessage::Kind::kFailure || spread(message)) {
    heard_.push_back(message);
  }
}

void Gossip::mourn(const Link& link) {
  if (link.connection.cut_off()) {
    spread(cut_off(link.peer));
  } else if (link.answered) {
    spread({GossipMessage::Kind::kLoss, link.peer,
            "has ended or been killed, without destroying its communicator"});
  } else {
    heard_.push_back(notice_of_absence(link.peer));
  }
}

GossipMessage Gossip::cut_off(int peer) const {
  return {GossipMessage::Kind::kLoss, peer,
          fmt::format("is cut off: its host has not answered rank {} for {} s (TUTTI_HOST_TIMEOUT)", rank_,
                      host_timeout_.count())};
}

void Gossip::send(const GossipMessage& message) {
  const std::scoped_lock lock(mutex_);
  spread(message);
}

bool Gossip::spread(const GossipMessage& message) {
  if (parted_) return false;
  if (message.kind == GossipMessage::Kind::kFailure && std::exchange(failed_, true)) return false;
  if (message.kind == GossipMessage::Kind::kLoss && !lost_.emplace(message.rank, Clock::now()).second)
    return false;
  parted_ = message.kind == GossipMessage::Kind::kClose;
  (message.kind == GossipMessage::Kind::kHeartbeat ? told_.front() : told_.emplace_back()) = message;
  const std::vector<std::byte> bytes = message.bytes();
  for (Link& link : links_) {
    if (!link.dismissed) link.connection.send(bytes);
  }
  return true;
}

std::vector<GossipMessage> Gossip::losses() const {
  const std::scoped_lock lock(mutex_);
  std::vector<GossipMessage> due;
  std::ranges::copy_if(told_, std::back_inserter(due), [&](const GossipMessage& message) {
    return message.kind == GossipMessage::Kind::kLoss && Clock::now() - lost_.at(message.rank) >= kGrace;
  });
  return due;
}

bool Gossip::knows_of_loss() const {
  const std::scoped_lock lock(mutex_);
  return !lost_.empty();
}

}  // namespace tutti::bootstrap
