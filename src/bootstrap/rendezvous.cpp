#include "bootstrap/rendezvous.hpp"

#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <list>
#include <map>
#include <memory>

#include "bootstrap/exchange.hpp"
#include "bootstrap/id_table.hpp"
#include "support/process.hpp"

namespace tutti::bootstrap {
namespace {

/// The maximum number of clients that have not sent the secret yet. A new client evicts the oldest.
constexpr std::size_t kMaxUnauthenticated = 32;

/// How long a failed exchange keeps its unique id, so that ranks that arrive late receive the error.
constexpr std::chrono::seconds kFailureRetention{30};

struct Client {
  Connection connection;
  std::optional<Error> rejection{};  ///< thrown as soon as the client has authenticated
  bool authenticated = false;        ///< has sent the secret
  bool done = false;
  Hello hello{};

  [[nodiscard]] bool is_in_exchange(std::uint64_t exchange_id) const {
    return authenticated && !done && hello.purpose == Hello::Purpose::kExchange &&
           hello.exchange_id == exchange_id;
  }
  [[nodiscard]] bool is_unauthenticated() const { return !authenticated && !done && !connection.closed(); }
};

/// Counts the ranks that have connected with one unique id.
struct JoinCount {
  std::int64_t count = 0;
  int expected = 0;
  std::optional<std::chrono::steady_clock::time_point> ended;
};

/// A Listener's handlers for the connections that are not part of an exchange.
struct Handlers {
  Listener::RpcHandler rpc_handler;
  Listener::GossipHandler gossip_handler;
  std::function<void(Connection connection, std::uint64_t exchange_id)> tree_handler;
};

/// The poll loop of a server thread. It never blocks on a read, so a silent client delays no other.
class Server {
 public:
  /// Serves one exchange for each of `ids`, and exits after the last. `fixed` is for NCCL_COMM_ID.
  Server(std::vector<Socket> listen_sockets, std::chrono::seconds host_timeout, std::shared_ptr<IdTable> ids,
         bool fixed)
      : listen_sockets_(std::move(listen_sockets)),
        host_timeout_(host_timeout),
        ids_(std::move(ids)),
        fixed_(fixed) {}

  /// Serves any exchange id to clients that know `secret`, until `wakeup` is signalled.
  Server(std::vector<Socket> listen_sockets, std::chrono::seconds host_timeout, const Secret& secret,
         const Wakeup& wakeup, Handlers handlers)
      : listen_sockets_(std::move(listen_sockets)),
        host_timeout_(host_timeout),
        secret_(secret),
        wakeup_(&wakeup),
        handlers_(std::move(handlers)) {}

  void operator()() {
    try {
      while (!is_finished() && wait_for_events()) {
        for (Client& client : clients_) receive_from(client);
        for (const Socket& listen_socket : listen_sockets_) accept_clients(listen_socket);
        clients_.remove_if([](const Client& client) { return client.done || client.connection.closed(); });
        if (!spare_) spare_ = Socket::spare();
        retire_ids();
        if (ids_ && ids_->empty()) listen_sockets_.clear();  // free NCCL_COMM_ID's port for reuse
        for (auto& [exchange_id, exchange] : exchanges_) exchange.answer_if_complete();
      }
    } catch (...) {
      if (ids_) ids_->clear();
      fail_all_exchanges(Error::current());
    }
  }

 private:
  void fail_all_exchanges(const Error& error) noexcept {
    try {
      while (!exchanges_.empty()) fail_exchange(exchanges_.begin()->first, error);
    } catch (const std::bad_alloc&) {
      return;  // the clients see their connections close
    }
  }

  [[nodiscard]] bool is_finished() const { return ids_ && ids_->empty() && exchanges_.empty(); }

  /// Whether all ranks have connected, or the exchange failed more than kFailureRetention ago.
  [[nodiscard]] bool can_retire(std::uint64_t exchange_id, const JoinCount& join_count) const {
    if (!join_count.ended) return exchanges_.contains(exchange_id) && exchanges_.at(exchange_id).is_full();
    return (join_count.expected != 0 && join_count.count >= join_count.expected) ||
           std::chrono::steady_clock::now() - *join_count.ended > kFailureRetention;
  }

  void retire_ids() {
    std::erase_if(join_counts_, [&](const auto& entry) {
      if (!can_retire(entry.first, entry.second)) return false;
      ids_->remove(entry.first);
      failed_.erase(entry.first);
      return true;
    });
  }

  /// False once `wakeup_` is signalled.
  [[nodiscard]] bool wait_for_events() const {
    std::vector<pollfd> poll_fds{{wakeup_ != nullptr ? wakeup_->descriptor() : -1, POLLIN, 0}};
    for (const Socket& listen_socket : listen_sockets_)
      poll_fds.push_back({listen_socket.descriptor(), POLLIN, 0});
    for (const Client& client : clients_)
      poll_fds.push_back({client.connection.socket().descriptor(), POLLIN, 0});
    if (poll(poll_fds.data(), poll_fds.size(), ids_ && !failed_.empty() ? 1000 : -1) < 0 && errno != EINTR)
      fail_system("wait for ranks");
    return poll_fds[0].revents == 0;
  }

  /// Accepts a bounded number of connections, so that a flood does not starve the existing clients.
  void accept_clients(const Socket& listen_socket) {
    for (std::size_t accepted = 0; accepted < kMaxUnauthenticated && !is_finished(); ++accepted) {
      std::optional<Client> client = accept_client(listen_socket);
      if (!client) return;
      receive_from(clients_.emplace_back(std::move(*client)));
      if (std::cmp_greater(std::ranges::count_if(clients_, &Client::is_unauthenticated), kMaxUnauthenticated))
        evict_unauthenticated();
    }
  }

  std::optional<Client> accept_client(const Socket& listen_socket) {
    std::optional<Error> descriptor_error;
    while (listen_socket.readable_within({})) {
      try {
        std::optional<Socket> socket = listen_socket.accept();
        return socket ? std::optional(Client{Connection(std::move(*socket)), descriptor_error})
                      : std::nullopt;
      } catch (const Error& error) {
        if (evict_unauthenticated()) continue;
        if (!spare_) break;
        spare_.reset();
        descriptor_error =
            Error(ncclRemoteError, fmt::format("the process where the ranks meet {}", error.what()));
      }
    }
    // Out of descriptors even without `spare_`: the connection stays in the listen queue.
    if (listen_socket.readable_within({})) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return std::nullopt;
  }

  bool evict_unauthenticated() {
    const auto oldest = std::ranges::find_if(clients_, &Client::is_unauthenticated);
    if (oldest == clients_.end()) return false;
    clients_.erase(oldest);
    return true;
  }

  void receive_from(Client& client) {
    try {
      while (!client.done) {
        const std::optional<Frame> frame = client.connection.receive(kMaxRecordBytes);
        if (!frame) break;
        handle_frame(client, *frame);
      }
      // Also the normal end: the first rank to finish disconnects, and no rank reads this error.
      if (client.connection.closed() && client.is_in_exchange(client.hello.exchange_id)) {
        fail(ncclRemoteError, "rank {} went away while the others were waiting for it", client.hello.rank);
      }
    } catch (const Error& error) {
      if (client.hello.purpose != Hello::Purpose::kExchange) {
        client.connection.send(error);
        client.done = true;
      } else {
        fail_exchange(client.hello.exchange_id, error);
      }
    }
  }

  void handle_frame(Client& client, const Frame& frame) {
    if (!client.authenticated) {
      handle_hello(client, frame);
    } else if (client.hello.purpose == Hello::Purpose::kRpc) {
      client.done = true;
      client.connection.send(handlers_.rpc_handler(frame.body));
    } else if (frame.code != ncclSuccess) {
      const ncclResult_t code = frame.code == ncclInvalidUsage ? ncclInvalidUsage : ncclRemoteError;
      fail(code, "rank {} failed: {}", client.hello.rank, frame.as_error().what());
    } else {
      exchanges_.at(client.hello.exchange_id).add_record(client.hello.rank, frame.body);
    }
  }

  [[nodiscard]] bool serves(const Hello& hello) const {
    if (hello.purpose == Hello::Purpose::kRpc) return handlers_.rpc_handler != nullptr;
    if (hello.purpose == Hello::Purpose::kGossip) return handlers_.gossip_handler != nullptr;
    if (hello.purpose == Hello::Purpose::kTree) return handlers_.tree_handler != nullptr;
    return true;
  }

  [[nodiscard]] std::optional<Hello> authenticate(std::span<const std::byte> body) const {
    const std::optional<Secret> secret = ids_ ? ids_->secret_of(peek_exchange_id(body)) : secret_;
    return secret ? read_hello(body, *secret) : std::nullopt;
  }

  void handle_hello(Client& client, const Frame& frame) {
    const std::optional<Hello> hello = authenticate(frame.body);
    client.done = !hello || !serves(*hello);
    if (!hello || client.done) return;
    client.authenticated = true;
    client.hello = *hello;
    if (ids_ && hello->purpose == Hello::Purpose::kExchange) {
      JoinCount& join_count = join_counts_[hello->exchange_id];
      ++join_count.count;
      join_count.expected = std::max(join_count.expected, hello->ranks);
    }
    if (hello->version != kProtocolVersion) {
      fail(ncclInvalidUsage, "one rank speaks protocol {} and another {}; use one Tutti version on all ranks",
           hello->version, kProtocolVersion);
    }
    if (client.rejection) throw Error(*client.rejection);
    client.connection.socket().set_host_timeout(host_timeout_);
    if (hello->purpose == Hello::Purpose::kGossip) {
      client.done = true;
      handlers_.gossip_handler(std::move(client.connection), hello->rank);
    } else if (hello->purpose == Hello::Purpose::kTree) {
      client.done = true;
      handlers_.tree_handler(std::move(client.connection), hello->exchange_id);
    } else if (hello->purpose == Hello::Purpose::kMissingRanks) {
      client.done = true;
      const auto exchange = exchanges_.find(hello->exchange_id);
      client.connection.send(
          bytes_of(exchange != exchanges_.end() ? exchange->second.missing_ranks() : MissingRanks{}));
    } else if (hello->purpose == Hello::Purpose::kExchange) {
      if (const auto failed = failed_.find(hello->exchange_id); failed != failed_.end())
        throw Error(failed->second);
      exchanges_[hello->exchange_id].add_rank(*hello, client.connection);
    }
  }

  void fail_exchange(std::uint64_t exchange_id, const Error& error) {
    for (Client& client : clients_) {
      if (!client.is_in_exchange(exchange_id)) continue;
      client.connection.send(error);
      client.done = true;
    }
    const auto exchange = exchanges_.extract(exchange_id);
    if (!exchange || !exchange.mapped().is_full()) failed_.emplace(exchange_id, error);
    if (const auto found = join_counts_.find(exchange_id);
        found != join_counts_.end() && !found->second.ended)
      found->second.ended = std::chrono::steady_clock::now();
    if (fixed_) ids_->remove(exchange_id);  // free the port at once, for the next attempt
  }

  std::vector<Socket> listen_sockets_;
  /// A reserved descriptor, released to accept a client and tell it that descriptors have run out.
  std::optional<Socket> spare_ = Socket::spare();
  std::chrono::seconds host_timeout_;
  std::list<Client> clients_;
  std::map<std::uint64_t, Exchange> exchanges_;
  std::map<std::uint64_t, Error> failed_;  ///< by exchange id, for ranks that arrive late

  // Only in a server for unique ids.
  std::shared_ptr<IdTable> ids_;
  bool fixed_ = false;
  std::map<std::uint64_t, JoinCount> join_counts_;  ///< by exchange id, until the id is retired

  // Only in a Listener's server.
  Secret secret_{};
  const Wakeup* wakeup_ = nullptr;
  Handlers handlers_;
};

/// Where the server of a unique id listens.
struct Placing {
  std::vector<Address> addresses;  ///< for the id, which holds three at most
  bool wildcard = false;           ///< one socket for every interface, and not one for each address
};

Placing place_server(const SocketSettings& network, Scope scope) {
  Placing placing{{Address::loopback(network.ipv6.value_or(false))}};
  if (!network.interfaces.empty()) {
    placing = {allowed_addresses(network)};
  } else if (scope == Scope::kAnyMachine) {
    try {
      placing = {allowed_addresses(network), true};
    } catch (const Error&) {
      return placing;  // no interface leads off this machine
    }
  }
  placing.addresses.resize(std::min(placing.addresses.size(), BootstrapHandle{}.alternatives.size() + 1));
  return placing;
}

/// Gives each of `placing.addresses` its port.
std::vector<Socket> listen_at(Placing& placing) {
  std::vector<Socket> sockets;
  if (placing.wildcard) sockets.push_back(Socket::listen(Address::wildcard(placing.addresses[0].is_ipv6())));
  for (Address& address : placing.addresses) {
    if (!placing.wildcard) sockets.push_back(Socket::listen(address));
    address = address.with_port_of(sockets.back().address());
  }
  return sockets;
}

BootstrapHandle make_handle(const Placing& placing) {
  BootstrapHandle handle{.secret = {random_word(), random_word()},
                         .exchange_id = random_word(),
                         .machine = machine_identity(),
                         .address = placing.addresses.front(),
                         .net_namespace = placing.wildcard ? namespace_identity("net") : 0};
  std::ranges::copy(std::span(placing.addresses).subspan(1), handle.alternatives.begin());
  return handle;
}

/// Unique ids with equal keys can share a server. Each thread may have its own network namespace.
std::string server_key(const Placing& placing, std::chrono::seconds host_timeout) {
  std::string key =
      fmt::format("{} {} {}", namespace_identity("net"), host_timeout.count(), placing.wildcard);
  for (const Address& address : placing.addresses) key += fmt::format(" {}", address.text());
  return key;
}

/// The servers of this process's unique ids.
struct IdServers {
  /// Never destroyed, because threads may create ids while the process exits. A forked child does not inherit
  /// the server threads, so it starts with an empty table.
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

BootstrapHandle open_rendezvous(const SocketSettings& network, Scope scope) {
  Placing placing = place_server(network, scope);
  IdServers& servers = IdServers::instance();
  const std::scoped_lock lock(servers.mutex);
  std::erase_if(servers.by_key, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<IdTable>& running = servers.by_key[server_key(placing, network.host_timeout)];
  if (const std::shared_ptr<IdTable> ids = running.lock()) {
    if (const std::optional<BootstrapHandle> handle = ids->add()) return *handle;
  }

  std::vector<Socket> listen_sockets = listen_at(placing);
  const BootstrapHandle handle = make_handle(placing);
  const auto ids = std::make_shared<IdTable>(handle);
  std::thread(Server(std::move(listen_sockets), network.host_timeout, ids, false)).detach();
  running = ids;
  return handle;
}

BootstrapHandle create_handle(const SocketSettings& network) {
  if (network.root_host.empty()) return open_rendezvous(network, Scope::kAnyMachine);
  return {.exchange_id = network.root_port, .address = root_address(network)};
}

void open_fixed_rendezvous(const BootstrapHandle& handle, std::chrono::seconds host_timeout) {
  Placing placing{{handle.address}};
  std::thread(Server(listen_at(placing), host_timeout, std::make_shared<IdTable>(handle), true)).detach();
}

Listener::Listener(const Options& options, RpcHandler rpc_handler, GossipHandler gossip_handler) {
  Placing placing{{options.address}};
  std::vector<Socket> listen_sockets = listen_at(placing);
  handle_ = make_handle(placing);
  const auto store_tree_connection = [this](Connection connection, std::uint64_t exchange_id) {
    const std::scoped_lock lock(mutex_);
    tree_connections_.emplace(exchange_id, std::move(connection));
    tree_connected_.notify_all();
  };
  thread_ = std::thread(Server(std::move(listen_sockets), options.host_timeout, handle_.secret, wakeup_,
                               {std::move(rpc_handler), std::move(gossip_handler), store_tree_connection}));
}

std::optional<Connection> Listener::take_tree_connection(std::uint64_t exchange_id,
                                                         std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  if (!tree_connected_.wait_for(lock, time, [&] { return tree_connections_.contains(exchange_id); }))
    return std::nullopt;
  return std::move(tree_connections_.extract(exchange_id).mapped());
}

Listener::~Listener() {
  wakeup_.signal();
  thread_.join();
}

}  // namespace tutti::bootstrap
