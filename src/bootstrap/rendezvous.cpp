#include "bootstrap/rendezvous.hpp"

#include <poll.h>

#include <algorithm>
#include <list>
#include <map>

#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

/// The most connections that have yet to show the secret. The oldest makes way for a new one.
constexpr std::size_t kMostStrangers = 32;

/// How long a rendezvous that has failed stays open, to tell the ranks that have yet to come why.
constexpr std::chrono::seconds kTimeForLatecomers{30};

struct Guest {
  Connection connection;
  std::optional<Error> refusal{};  ///< why it cannot stay, whoever it is
  bool introduced = false;         ///< it has shown the secret
  bool dismissed = false;
  Hello hello{};
  std::vector<std::byte> record{};  ///< empty until it has sent one for this exchange

  [[nodiscard]] bool attends(std::uint64_t meeting) const {
    return introduced && !dismissed && hello.purpose == Hello::Purpose::kMeeting && hello.meeting == meeting;
  }
  [[nodiscard]] bool is_stranger() const { return !introduced && !dismissed && !connection.closed(); }
};

/// The ranks of one meeting.
class Meeting {
 public:
  void seat(Guest& guest) {
    const Hello& hello = guest.hello;
    if (seats_.empty()) seats_.resize(static_cast<std::size_t>(hello.ranks));
    if (std::cmp_not_equal(hello.ranks, seats_.size())) {
      fail(ncclInvalidUsage, "rank {} asks for a communicator of {} ranks, but another rank asked for {}",
           hello.rank, hello.ranks, seats_.size());
    }
    Guest*& seat = seats_.at(static_cast<std::size_t>(hello.rank));
    if (seat != nullptr) fail(ncclInvalidUsage, "two callers claim rank {} of one communicator", hello.rank);
    seat = &guest;
    ++seated_;
  }

  [[nodiscard]] bool is_full() const { return seated_ == seats_.size(); }

  [[nodiscard]] Absentees absentees() const {
    Absentees absent;
    for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
      if (seats_[rank] != nullptr && (!is_full() || !seats_[rank]->record.empty())) continue;
      if (absent.count < absent.first.size()) absent.first.at(absent.count) = static_cast<std::int32_t>(rank);
      ++absent.count;
    }
    return absent;
  }

  void answer_if_complete() {
    if (!is_full() || std::ranges::any_of(seats_, [](const Guest* guest) { return guest->record.empty(); }))
      return;
    std::vector<std::byte> all;
    for (Guest* guest : seats_) {
      all.insert(all.end(), guest->record.begin(), guest->record.end());
      guest->record.clear();
    }
    // This process's ranks come last: once answered, they may exit and take this thread with them.
    for (const bool local : {false, true}) {
      for (Guest* guest : seats_) {
        if ((guest->hello.process == process_identity()) == local) guest->connection.send(all);
      }
    }
  }

 private:
  std::vector<Guest*> seats_;  ///< by rank
  std::size_t seated_ = 0;
};

/// Nothing here blocks on a read, so a connection that stays silent holds up nobody.
class Server {
 public:
  /// Without a bell it holds one meeting, that of the invitation.
  Server(Socket listener, const Invitation& invitation, std::chrono::seconds host_timeout,
         const Bell* bell = nullptr, Venue::Errands errands = {}, Venue::Watchers watchers = {})
      : listener_(std::move(listener)),
        invitation_(invitation),
        host_timeout_(host_timeout),
        bell_(bell),
        errands_(std::move(errands)),
        watchers_(std::move(watchers)) {}

  void operator()() {
    try {
      while (!is_over() && wait_for_news()) {
        for (Guest& guest : guests_) attend_to(guest);
        if (listener_) admit(*listener_);
        guests_.remove_if([](const Guest& guest) { return guest.dismissed || guest.connection.closed(); });
        if (!spare_) spare_ = Socket::spare();
        for (auto& [number, meeting] : meetings_) {
          if (bell_ == nullptr && meeting.is_full())
            listener_.reset();  // the port of NCCL_COMM_ID is used again
          meeting.answer_if_complete();
        }
      }
    } catch (...) {
      end_all(Error::current());
    }
  }

 private:
  void end_all(const Error& error) noexcept {
    try {
      while (!meetings_.empty()) end(meetings_.begin()->first, error);
    } catch (const std::bad_alloc&) {
      return;  // the guests see their connections close
    }
  }

  /// The port of NCCL_COMM_ID is given up at once, for the next attempt.
  [[nodiscard]] bool is_over() const {
    return ended_ && (invitation_.fixed != 0 || (expected_ != 0 && arrived_ >= expected_) ||
                      std::chrono::steady_clock::now() - *ended_ > kTimeForLatecomers);
  }

  /// False once the bell has rung.
  [[nodiscard]] bool wait_for_news() const {
    std::vector<pollfd> watched{{bell_ != nullptr ? bell_->descriptor() : -1, POLLIN, 0},
                                {listener_ ? listener_->descriptor() : -1, POLLIN, 0}};
    for (const Guest& guest : guests_) watched.push_back({guest.connection.socket().descriptor(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), ended_ ? 1000 : -1) < 0 && errno != EINTR)
      fail_system("wait for ranks");
    return watched[0].revents == 0;
  }

  /// Takes a few at a time, so that a flood does not keep it from the guests that it has.
  void admit(const Socket& listener) {
    for (std::size_t taken = 0; taken < kMostStrangers && !is_over(); ++taken) {
      std::optional<Guest> guest = open_door(listener);
      if (!guest) return;
      attend_to(guests_.emplace_back(std::move(*guest)));
      if (std::cmp_greater(std::ranges::count_if(guests_, &Guest::is_stranger), kMostStrangers))
        evict_stranger();
    }
  }

  std::optional<Guest> open_door(const Socket& listener) {
    std::optional<Error> shortage;
    while (listener.readable_within({})) {
      try {
        std::optional<Socket> socket = listener.accept();
        return socket ? std::optional(Guest{Connection(std::move(*socket)), shortage}) : std::nullopt;
      } catch (const Error& error) {
        if (evict_stranger()) continue;
        if (!spare_) break;
        spare_.reset();
        shortage = Error(ncclRemoteError, fmt::format("the process where the ranks meet {}", error.what()));
      }
    }
    // Not even with the spare: the guest waits.
    if (listener.readable_within({})) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return std::nullopt;
  }

  bool evict_stranger() {
    const auto oldest = std::ranges::find_if(guests_, &Guest::is_stranger);
    if (oldest == guests_.end()) return false;
    guests_.erase(oldest);
    return true;
  }

  void attend_to(Guest& guest) {
    try {
      while (!guest.dismissed) {
        std::optional<Frame> frame = guest.connection.receive(kMaxRecordBytes);
        if (!frame) break;
        take(guest, std::move(*frame));
      }
      // Also the normal end: the first rank to finish hangs up, and nobody reads this.
      if (guest.connection.closed() && guest.attends(guest.hello.meeting)) {
        fail(ncclRemoteError, "rank {} went away while the others were waiting for it", guest.hello.rank);
      }
    } catch (const Error& error) {
      if (guest.hello.purpose != Hello::Purpose::kMeeting) {
        guest.connection.send(error);
        guest.dismissed = true;
      } else {
        end(guest.hello.meeting, error);
      }
    }
  }

  void take(Guest& guest, Frame frame) {
    if (!guest.introduced) {
      introduce(guest, frame);
    } else if (guest.hello.purpose == Hello::Purpose::kErrand) {
      guest.dismissed = true;
      guest.connection.send(errands_(frame.body));
    } else if (frame.code != ncclSuccess) {
      const ncclResult_t code = frame.code == ncclInvalidUsage ? ncclInvalidUsage : ncclRemoteError;
      fail(code, "rank {} failed: {}", guest.hello.rank, frame.as_error().what());
    } else {
      guest.record = std::move(frame.body);
    }
  }

  [[nodiscard]] bool serves(const Hello& hello) const {
    if (hello.purpose == Hello::Purpose::kErrand) return errands_ != nullptr;
    if (hello.purpose == Hello::Purpose::kWatch) return watchers_ != nullptr;
    return bell_ != nullptr || hello.meeting == invitation_.meeting;
  }

  void introduce(Guest& guest, const Frame& frame) {
    const std::optional<Hello> hello = read_hello(frame.body, invitation_.secret);
    guest.dismissed = !hello || !serves(*hello);
    if (!hello || guest.dismissed) return;
    guest.introduced = true;
    guest.hello = *hello;
    if (hello->purpose == Hello::Purpose::kMeeting) {
      ++arrived_;
      expected_ = std::max(expected_, hello->ranks);
    }
    if (hello->version != kProtocolVersion) {
      fail(ncclInvalidUsage, "one rank speaks protocol {} and another {}; use one Tutti version on all ranks",
           hello->version, kProtocolVersion);
    }
    if (guest.refusal) throw Error(*guest.refusal);
    guest.connection.socket().break_after_silence(host_timeout_);
    if (hello->purpose == Hello::Purpose::kWatch) {
      guest.dismissed = true;
      watchers_(std::move(guest.connection), hello->rank);
    } else if (hello->purpose == Hello::Purpose::kRollCall) {
      guest.dismissed = true;
      const auto meeting = meetings_.find(hello->meeting);
      guest.connection.send(bytes_of(meeting != meetings_.end() ? meeting->second.absentees() : Absentees{}));
    } else if (hello->purpose == Hello::Purpose::kMeeting) {
      if (const auto failed = failed_.find(hello->meeting); failed != failed_.end())
        throw Error(failed->second);
      meetings_[hello->meeting].seat(guest);
    }
  }

  void end(std::uint64_t number, const Error& error) {
    for (Guest& guest : guests_) {
      if (!guest.attends(number)) continue;
      guest.connection.send(error);
      guest.dismissed = true;
    }
    const auto meeting = meetings_.extract(number);
    if (!meeting || !meeting.mapped().is_full()) failed_.emplace(number, error);
    if (bell_ == nullptr && !ended_) ended_ = std::chrono::steady_clock::now();
  }

  std::optional<Socket> listener_;
  std::optional<Socket> spare_ = Socket::spare();  ///< lets it tell a guest that descriptors have run out
  Invitation invitation_;
  std::chrono::seconds host_timeout_;
  const Bell* bell_;
  Venue::Errands errands_;
  Venue::Watchers watchers_;
  std::list<Guest> guests_;
  std::map<std::uint64_t, Meeting> meetings_;
  std::map<std::uint64_t, Error> failed_;  ///< for the ranks that have yet to come

  // For a server of one meeting.
  std::optional<std::chrono::steady_clock::time_point> ended_;
  std::int64_t arrived_ = 0;
  int expected_ = 0;
};

Invitation invitation_to(const Socket& listener) {
  return {.secret = {random_word(), random_word()},
          .meeting = random_word(),
          .host = host_identity(),
          .address = listener.address()};
}

}  // namespace

Invitation open_rendezvous(const Network& network) {
  Socket listener = Socket::listen(listening_address(network));
  const Invitation invitation = invitation_to(listener);
  std::thread(Server(std::move(listener), invitation, network.host_timeout)).detach();
  return invitation;
}

Invitation invite(const Network& network) {
  if (network.root_host.empty()) return open_rendezvous(network);
  return {.meeting = network.root_port, .address = root_address(network), .fixed = 1};
}

void open_fixed_rendezvous(const Invitation& invitation, std::chrono::seconds host_timeout) {
  std::thread(Server(Socket::listen(invitation.address), invitation, host_timeout)).detach();
}

Venue::Venue(const Network& network, Errands errands, Watchers watchers) {
  Socket listener = Socket::listen(listening_address(network));
  invitation_ = invitation_to(listener);
  thread_ = std::thread(Server(std::move(listener), invitation_, network.host_timeout, &bell_,
                               std::move(errands), std::move(watchers)));
}

Venue::~Venue() {
  bell_.ring();
  thread_.join();
}

}  // namespace tutti::bootstrap
