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

News notice_of_absence(int peer) { return {News::Kind::kNotice, peer, "has left the communicator or ended"}; }

}  // namespace

Error News::as_error() const { return {code, fmt::format("rank {} {}", rank, body)}; }

std::vector<std::byte> News::bytes() const {
  const Heading heading{static_cast<std::uint16_t>(kind), static_cast<std::uint16_t>(code), rank};
  std::vector<std::byte> all(std::min(sizeof heading + body.size(), kMostBytes));
  std::memcpy(all.data(), &heading, sizeof heading);
  std::memcpy(all.data() + sizeof heading, body.data(), all.size() - sizeof heading);
  return all;
}

std::optional<News> News::read(std::span<const std::byte> bytes, int ranks) {
  Heading heading{};
  if (bytes.size() < sizeof heading || bytes.size() > kMostBytes) return std::nullopt;
  std::memcpy(&heading, bytes.data(), sizeof heading);
  if (heading.kind > static_cast<int>(Kind::kLoss) || heading.rank < 0 || heading.rank >= ranks)
    return std::nullopt;
  if (heading.code != ncclRemoteError && heading.code != ncclInvalidUsage && heading.code != ncclTimeout)
    return std::nullopt;
  const auto rest = bytes.subspan(sizeof heading);
  return News{static_cast<Kind>(heading.kind), heading.rank,
              std::string(reinterpret_cast<const char*>(rest.data()), rest.size()),
              static_cast<ncclResult_t>(heading.code)};
}

Grapevine::Grapevine(int rank, int ranks, std::chrono::seconds host_timeout)
    : rank_(rank), ranks_(ranks), host_timeout_(host_timeout), told_{{News::Kind::kPulse, rank}} {}

Grapevine::~Grapevine() {
  try {
    const Clock::time_point deadline = Clock::now() + kLinger;
    while (parted_ && !links_.empty() && Clock::now() < deadline) listen(kLinger / 10);
  } catch (const std::exception&) {
    return;  // the farewell has been sent all the same
  }
}

void Grapevine::dial_neighbours(const std::function<const Invitation&(int rank)>& venue_of) {
  for (int stride = 1; stride < ranks_; stride *= kStrideFactor) {
    const int peer = (rank_ + stride) % ranks_;
    if (!dial(peer, venue_of(peer), Link::Origin::kNeighbour, Socket::kConnectTime))
      throw notice_of_absence(peer).as_error();
  }
}

void Grapevine::follow(int peer, const Invitation& venue) {
  if (const std::scoped_lock lock(mutex_);
      parted_ || peer == rank_ || std::ranges::any_of(links_, [&](const Link& link) {
        return link.peer == peer && link.origin != Link::Origin::kAdopted;
      })) {
    return;
  }
  if (!unreached_ || unreached_->first != peer) unreached_.emplace(peer, Clock::now());
  try {
    const bool listens = dial(peer, venue, Link::Origin::kFollowed, kDialTime);
    unreached_.reset();
    const std::scoped_lock lock(mutex_);
    if (!listens) heard_.push_back(notice_of_absence(peer));
  } catch (const Error& error) {
    if (error.code() != ncclRemoteError) unreached_.reset();  // the trouble is this host's
    const std::scoped_lock lock(mutex_);
    if (unreached_ && Clock::now() - unreached_->second > host_timeout_) spread(cut_off(peer));
  }
}

bool Grapevine::dial(int peer, const Invitation& venue, Link::Origin origin, std::chrono::milliseconds time) {
  std::optional<Socket> socket = Socket::connect(venue.address, time);
  if (!socket) return false;
  socket->break_after_silence(host_timeout_);
  Connection connection(std::move(*socket));
  connection.send(bytes_of(Hello{venue.secret, venue.meeting, process_identity(), rank_, ranks_,
                                 kProtocolVersion, Hello::Purpose::kWatch}));
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) {  // the peer closes it
    if (link.origin == Link::Origin::kFollowed && !std::exchange(link.dismissed, true))
      link.connection.send(News{News::Kind::kFarewell, rank_}.bytes());
  }
  open({std::move(connection), peer, origin});
  return true;
}

void Grapevine::adopt(Connection connection, int peer) {
  const std::scoped_lock lock(mutex_);
  if (peer < ranks_) open({std::move(connection), peer, Link::Origin::kAdopted, true});
  wake();
}

void Grapevine::open(Link link) {
  for (const News& news : told_) link.connection.send(news.bytes());
  links_.push_back(std::move(link));
}

std::vector<News> Grapevine::listen(std::chrono::milliseconds time) {
  std::vector<pollfd> watched{{bell_.descriptor(), POLLIN, 0}};
  std::unique_lock lock(mutex_);
  for (const Link& link : links_) watched.push_back({link.connection.socket().descriptor(), POLLIN, 0});
  lock.unlock();
  poll(watched.data(), watched.size(), static_cast<int>(time.count()));
  bell_.hush();

  lock.lock();
  for (Link& link : links_) attend_to(link);
  links_.remove_if([](const Link& link) { return link.connection.closed(); });
  return std::exchange(heard_, {});
}

void Grapevine::attend_to(Link& link) {
  while (const std::optional<Frame> frame = link.connection.receive(News::kMostBytes)) {
    const std::optional<News> news =
        frame->code == ncclSuccess ? News::read(frame->body, ranks_) : std::nullopt;
    // A failure in place of news is from a venue that has no descriptor for the link.
    take(link, news.value_or(News{News::Kind::kFarewell, link.peer}));
  }
  if (link.connection.closed() && !link.dismissed && !parted_) mourn(link);
}

void Grapevine::take(Link& link, const News& news) {
  link.answered = true;
  if (news.kind == News::Kind::kFarewell) {
    link.dismissed = true;
    link.connection.hang_up();
  } else if (news.kind == News::Kind::kLoss) {
    spread(news);
  } else if (news.kind != News::Kind::kFailure || spread(news)) {
    heard_.push_back(news);
  }
}

void Grapevine::mourn(const Link& link) {
  if (link.connection.cut_off()) {
    spread(cut_off(link.peer));
  } else if (link.answered) {
    spread({News::Kind::kLoss, link.peer, "has ended or been killed, without destroying its communicator"});
  } else {
    heard_.push_back(notice_of_absence(link.peer));
  }
}

News Grapevine::cut_off(int peer) const {
  return {News::Kind::kLoss, peer,
          fmt::format("is cut off: its host has not answered rank {} for {} s (TUTTI_HOST_TIMEOUT)", rank_,
                      host_timeout_.count())};
}

void Grapevine::tell(const News& news) {
  const std::scoped_lock lock(mutex_);
  spread(news);
}

bool Grapevine::spread(const News& news) {
  if (parted_) return false;
  if (news.kind == News::Kind::kFailure && std::exchange(failed_, true)) return false;
  if (news.kind == News::Kind::kLoss && !lost_.emplace(news.rank, Clock::now()).second) return false;
  parted_ = news.kind == News::Kind::kFarewell;
  (news.kind == News::Kind::kPulse ? told_.front() : told_.emplace_back()) = news;
  const std::vector<std::byte> bytes = news.bytes();
  for (Link& link : links_) {
    if (!link.dismissed) link.connection.send(bytes);
  }
  return true;
}

std::vector<News> Grapevine::losses() const {
  const std::scoped_lock lock(mutex_);
  std::vector<News> due;
  std::ranges::copy_if(told_, std::back_inserter(due), [&](const News& news) {
    return news.kind == News::Kind::kLoss && Clock::now() - lost_.at(news.rank) >= kGrace;
  });
  return due;
}

bool Grapevine::knows_of_loss() const {
  const std::scoped_lock lock(mutex_);
  return !lost_.empty();
}

}  // namespace tutti::bootstrap
