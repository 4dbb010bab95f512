#include "bootstrap/rendezvous.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>

#include <algorithm>
#include <list>
#include <map>
#include <memory>

#include "bootstrap/exchange.hpp"
#include "bootstrap/id_table.hpp"
#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

/// The most connections that have yet to show the secret. The oldest makes way for a new one.
constexpr std::size_t kMaxStrangers = 32;

/// How long a rendezvous that has failed stays open, to tell the ranks that have yet to come why.
constexpr std::chrono::seconds kTimeForLatecomers{30};

struct Guest {
  Connection connection;
  std::optional<Error> refusal{};  ///< why it cannot stay, whoever it is
  bool introduced = false;         ///< it has shown the secret
  bool dismissed = false;
  Hello hello{};

  [[nodiscard]] bool attends(std::uint64_t meeting) const {
    return introduced && !dismissed && hello.purpose == Hello::Purpose::kExchange &&
           hello.exchange_id == meeting;
  }
  [[nodiscard]] bool is_stranger() const { return !introduced && !dismissed && !connection.closed(); }
};

/// Of the ranks that have shown one unique id.
struct Arrivals {
  std::int64_t count = 0;
  int expected = 0;
  std::optional<std::chrono::steady_clock::time_point> ended;
};

/// What a venue offers beside meetings.
struct Services {
  Listener::RpcHandler rpc_handler;
  Listener::GossipHandler gossip_handler;
  std::function<void(Connection connection, std::uint64_t meeting)> branches;
};

/// Nothing here blocks on a read, so a connection that stays silent holds up nobody.
class Server {
 public:
  /// Holds one meeting for each of `ids`, and ends after the last. `fixed` is for NCCL_COMM_ID.
  Server(std::vector<Socket> listeners, std::chrono::seconds host_timeout, std::shared_ptr<IdTable> ids,
         bool fixed)
      : listeners_(std::move(listeners)), host_timeout_(host_timeout), ids_(std::move(ids)), fixed_(fixed) {}

  /// Holds any meeting for those who know `secret`, until the bell rings.
  Server(std::vector<Socket> listeners, std::chrono::seconds host_timeout, const Secret& secret,
         const Wakeup& wakeup, Services services)
      : listeners_(std::move(listeners)),
        host_timeout_(host_timeout),
        secret_(secret),
        wakeup_(&wakeup),
        services_(std::move(services)) {}

  void operator()() {
    try {
      while (!is_over() && wait_for_news()) {
        for (Guest& guest : guests_) attend_to(guest);
        for (const Socket& listener : listeners_) admit(listener);
        guests_.remove_if([](const Guest& guest) { return guest.dismissed || guest.connection.closed(); });
        if (!spare_) spare_ = Socket::spare();
        retire_ids();
        if (ids_ && ids_->empty()) listeners_.clear();  // the port of NCCL_COMM_ID is used again
        for (auto& [number, meeting] : meetings_) meeting.answer_if_complete();
      }
    } catch (...) {
      if (ids_) ids_->clear();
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

  [[nodiscard]] bool is_over() const { return ids_ && ids_->empty() && meetings_.empty(); }

  /// Whether all ranks have come, or those that have not can no longer expect to hear of a failure.
  [[nodiscard]] bool is_used_up(std::uint64_t meeting, const Arrivals& arrivals) const {
    if (!arrivals.ended) return meetings_.contains(meeting) && meetings_.at(meeting).is_full();
    return (arrivals.expected != 0 && arrivals.count >= arrivals.expected) ||
           std::chrono::steady_clock::now() - *arrivals.ended > kTimeForLatecomers;
  }

  void retire_ids() {
    std::erase_if(arrivals_, [&](const auto& entry) {
      if (!is_used_up(entry.first, entry.second)) return false;
      ids_->remove(entry.first);
      failed_.erase(entry.first);
      return true;
    });
  }

  /// False once the bell has rung.
  [[nodiscard]] bool wait_for_news() const {
    std::vector<pollfd> watched{{wakeup_ != nullptr ? wakeup_->descriptor() : -1, POLLIN, 0}};
    for (const Socket& listener : listeners_) watched.push_back({listener.descriptor(), POLLIN, 0});
    for (const Guest& guest : guests_) watched.push_back({guest.connection.socket().descriptor(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), ids_ && !failed_.empty() ? 1000 : -1) < 0 && errno != EINTR)
      fail_system("wait for ranks");
    return watched[0].revents == 0;
  }

  /// Takes a few at a time, so that a flood does not keep it from the guests that it has.
  void admit(const Socket& listener) {
    for (std::size_t taken = 0; taken < kMaxStrangers && !is_over(); ++taken) {
      std::optional<Guest> guest = open_door(listener);
      if (!guest) return;
      attend_to(guests_.emplace_back(std::move(*guest)));
      if (std::cmp_greater(std::ranges::count_if(guests_, &Guest::is_stranger), kMaxStrangers))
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
        const std::optional<Frame> frame = guest.connection.receive(kMaxRecordBytes);
        if (!frame) break;
        take(guest, *frame);
      }
      // Also the normal end: the first rank to finish hangs up, and nobody reads this.
      if (guest.connection.closed() && guest.attends(guest.hello.exchange_id)) {
        fail(ncclRemoteError, "rank {} went away while the others were waiting for it", guest.hello.rank);
      }
    } catch (const Error& error) {
      if (guest.hello.purpose != Hello::Purpose::kExchange) {
        guest.connection.send(error);
        guest.dismissed = true;
      } else {
        end(guest.hello.exchange_id, error);
      }
    }
  }

  void take(Guest& guest, const Frame& frame) {
    if (!guest.introduced) {
      introduce(guest, frame);
    } else if (guest.hello.purpose == Hello::Purpose::kRpc) {
      guest.dismissed = true;
      guest.connection.send(services_.rpc_handler(frame.body));
    } else if (frame.code != ncclSuccess) {
      const ncclResult_t code = frame.code == ncclInvalidUsage ? ncclInvalidUsage : ncclRemoteError;
      fail(code, "rank {} failed: {}", guest.hello.rank, frame.as_error().what());
    } else {
      meetings_.at(guest.hello.exchange_id).take(guest.hello.rank, frame.body);
    }
  }

  [[nodiscard]] bool serves(const Hello& hello) const {
    if (hello.purpose == Hello::Purpose::kRpc) return services_.rpc_handler != nullptr;
    if (hello.purpose == Hello::Purpose::kGossip) return services_.gossip_handler != nullptr;
    if (hello.purpose == Hello::Purpose::kTree) return services_.branches != nullptr;
    return true;
  }

  [[nodiscard]] std::optional<Hello> authenticate(std::span<const std::byte> body) const {
    const std::optional<Secret> secret = ids_ ? ids_->secret_of(claimed_exchange(body)) : secret_;
    return secret ? read_hello(body, *secret) : std::nullopt;
  }

  void introduce(Guest& guest, const Frame& frame) {
    const std::optional<Hello> hello = authenticate(frame.body);
    guest.dismissed = !hello || !serves(*hello);
    if (!hello || guest.dismissed) return;
    guest.introduced = true;
    guest.hello = *hello;
    if (ids_ && hello->purpose == Hello::Purpose::kExchange) {
      Arrivals& arrivals = arrivals_[hello->exchange_id];
      ++arrivals.count;
      arrivals.expected = std::max(arrivals.expected, hello->ranks);
    }
    if (hello->version != kProtocolVersion) {
      fail(ncclInvalidUsage, "one rank speaks protocol {} and another {}; use one Tutti version on all ranks",
           hello->version, kProtocolVersion);
    }
    if (guest.refusal) throw Error(*guest.refusal);
    guest.connection.socket().break_after_silence(host_timeout_);
    if (hello->purpose == Hello::Purpose::kGossip) {
      guest.dismissed = true;
      services_.gossip_handler(std::move(guest.connection), hello->rank);
    } else if (hello->purpose == Hello::Purpose::kTree) {
      guest.dismissed = true;
      services_.branches(std::move(guest.connection), hello->exchange_id);
    } else if (hello->purpose == Hello::Purpose::kMissingRanks) {
      guest.dismissed = true;
      const auto meeting = meetings_.find(hello->exchange_id);
      guest.connection.send(
          bytes_of(meeting != meetings_.end() ? meeting->second.missing_ranks() : MissingRanks{}));
    } else if (hello->purpose == Hello::Purpose::kExchange) {
      if (const auto failed = failed_.find(hello->exchange_id); failed != failed_.end())
        throw Error(failed->second);
      meetings_[hello->exchange_id].seat(*hello, guest.connection);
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
    if (const auto found = arrivals_.find(number); found != arrivals_.end() && !found->second.ended)
      found->second.ended = std::chrono::steady_clock::now();
    if (fixed_) ids_->remove(number);  // its port is given up at once, for the next attempt
  }

  std::vector<Socket> listeners_;
  std::optional<Socket> spare_ = Socket::spare();  ///< lets it tell a guest that descriptors have run out
  std::chrono::seconds host_timeout_;
  std::list<Guest> guests_;
  std::map<std::uint64_t, Exchange> meetings_;
  std::map<std::uint64_t, Error> failed_;  ///< for the ranks that have yet to come

  // For unique ids.
  std::shared_ptr<IdTable> ids_;
  bool fixed_ = false;
  std::map<std::uint64_t, Arrivals> arrivals_;  ///< by meeting, until its id is used up

  // For a venue.
  Secret secret_{};
  const Wakeup* wakeup_ = nullptr;
  Services services_;
};

/// At as many of `addresses` as an invitation holds.
std::vector<Socket> listen_at(const std::vector<Address>& addresses) {
  std::vector<Socket> listeners;
  for (const Address& address : addresses) {
    if (listeners.size() <= BootstrapHandle{}.alternatives.size())
      listeners.push_back(Socket::listen(address));
  }
  return listeners;
}

BootstrapHandle invitation_to(std::span<const Socket> listeners) {
  BootstrapHandle handle{.secret = {random_word(), random_word()},
                         .exchange_id = random_word(),
                         .host = host_identity(),
                         .address = listeners.front().address()};
  std::ranges::transform(listeners.subspan(1), handle.alternatives.begin(), &Socket::address);
  return handle;
}

/// Equal for calls whose ids can share a server. Each thread may have a network namespace of its own.
std::string server_key(const std::vector<Address>& addresses, std::chrono::seconds host_timeout) {
  struct stat space{};
  stat("/proc/thread-self/ns/net", &space);
  std::string key = fmt::format("{} {}", space.st_ino, host_timeout.count());
  for (const Address& address : addresses) key += fmt::format(" {}", address.text());
  return key;
}

/// The servers of this process's unique ids.
struct IdServers {
  /// Never destroyed, as threads may make ids while the process exits. A forked child has none of the
  /// servers' threads, and starts with none.
  static IdServers& instance() {
    static auto* servers = new IdServers;
    [[maybe_unused]] static const int hook =
        pthread_atfork(nullptr, nullptr, [] { std::construct_at(servers); });
    return *servers;
  }

  std::mutex mutex;
  std::map<std::string, std::weak_ptr<IdTable>> by_key;
};

}  // namespace

BootstrapHandle open_rendezvous(const Network& network) {
  const std::vector<Address> addresses = listening_addresses(network);
  IdServers& servers = IdServers::instance();
  const std::scoped_lock lock(servers.mutex);
  std::erase_if(servers.by_key, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<IdTable>& running = servers.by_key[server_key(addresses, network.host_timeout)];
  if (const std::shared_ptr<IdTable> ids = running.lock()) {
    if (const std::optional<BootstrapHandle> handle = ids->add()) return *handle;
  }

  std::vector<Socket> listeners = listen_at(addresses);
  const BootstrapHandle handle = invitation_to(listeners);
  const auto ids = std::make_shared<IdTable>(handle);
  std::thread(Server(std::move(listeners), network.host_timeout, ids, false)).detach();
  running = ids;
  return handle;
}

BootstrapHandle create_handle(const Network& network) {
  if (network.root_host.empty()) return open_rendezvous(network);
  return {.exchange_id = network.root_port, .address = root_address(network), .fixed = 1};
}

void open_fixed_rendezvous(const BootstrapHandle& handle, std::chrono::seconds host_timeout) {
  std::thread(Server(listen_at({handle.address}), host_timeout, std::make_shared<IdTable>(handle), true))
      .detach();
}

Listener::Listener(const Options& options, RpcHandler rpc_handler, GossipHandler gossip_handler) {
  std::vector<Socket> listeners = listen_at({options.address});
  handle_ = invitation_to(listeners);
  const auto keep_branch = [this](Connection connection, std::uint64_t meeting) {
    const std::scoped_lock lock(mutex_);
    branches_.emplace(meeting, std::move(connection));
    arrival_.notify_all();
  };
  thread_ = std::thread(Server(std::move(listeners), options.host_timeout, handle_.secret, wakeup_,
                               {std::move(rpc_handler), std::move(gossip_handler), keep_branch}));
}

std::optional<Connection> Listener::take_tree_connection(std::uint64_t meeting,
                                                         std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  if (!arrival_.wait_for(lock, time, [&] { return branches_.contains(meeting); })) return std::nullopt;
  return std::move(branches_.extract(meeting).mapped());
}

Listener::~Listener() {
  wakeup_.signal();
  thread_.join();
}

}  // namespace tutti::bootstrap
