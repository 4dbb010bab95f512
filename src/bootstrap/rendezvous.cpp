#include "bootstrap/rendezvous.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <thread>

#include "bootstrap/exchange_server.hpp"
#include "bootstrap/id_table.hpp"
#include "support/process.hpp"
#include "support/process_table.hpp"

namespace tutti::bootstrap {
namespace {

/// How long a failed exchange keeps its unique id, so that ranks that arrive late receive the error.
constexpr std::chrono::seconds kFailureRetention{30};

/// Serves one exchange for each id of an IdTable, and ends after the last.
class IdServer {
 public:
  /// `fixed` is for NCCL_COMM_ID.
  static void start(std::vector<Socket> listen_sockets, std::chrono::seconds host_timeout,
                    std::shared_ptr<IdTable> ids, bool fixed) {
    std::thread(&IdServer::run,
                std::make_unique<IdServer>(std::move(listen_sockets), host_timeout, std::move(ids), fixed))
        .detach();
  }

  IdServer(std::vector<Socket> listen_sockets, std::chrono::seconds host_timeout,
           std::shared_ptr<IdTable> ids, bool fixed)
      : acceptor_(std::move(listen_sockets)),
        host_timeout_(host_timeout),
        ids_(std::move(ids)),
        fixed_(fixed) {}

 private:
  /// Counts the ranks that have connected with one unique id.
  struct JoinCount {
    std::int64_t count = 0;
    int expected = 0;
    std::optional<std::chrono::steady_clock::time_point> ended;
  };

  void run() {
    try {
      while (acceptor_ || exchanges_.has_clients()) {
        PollSet poll_set;
        if (acceptor_) acceptor_->add_to(poll_set);
        exchanges_.add_to(poll_set);
        if (!join_counts_.empty()) poll_set.wait_at_most(std::chrono::seconds(1));
        poll_set.wait();
        exchanges_.receive(poll_set);
        if (acceptor_) {
          for (Client& client : acceptor_->accept(poll_set, std::bind_front(&IdServer::authenticate, this)))
            admit(std::move(client));
        }
        retire_ids();
        if (ids_->empty()) acceptor_.reset();  // before the answers, so the port is closed when init returns
        exchanges_.answer();
      }
    } catch (...) {
      ids_->clear();
      exchanges_.fail_all(Error::current());
    }
  }

  [[nodiscard]] std::optional<Hello> authenticate(std::span<const std::byte> body) const {
    const std::optional<Secret> secret = ids_->secret_of(peek_exchange_id(body));
    return secret ? read_hello(body, *secret) : std::nullopt;
  }

  void admit(Client client) {
    if (client.hello.purpose == Hello::Purpose::kExchange) {
      JoinCount& join_count = join_counts_[client.hello.exchange_id];
      ++join_count.count;
      join_count.expected = std::max(join_count.expected, client.hello.ranks);
    }
    client.connection.socket().set_host_timeout(host_timeout_);
    exchanges_.admit(std::move(client));
  }

  void note_end(std::uint64_t exchange_id) {
    if (const auto found = join_counts_.find(exchange_id);
        found != join_counts_.end() && !found->second.ended)
      found->second.ended = std::chrono::steady_clock::now();
    if (fixed_) ids_->remove(exchange_id);  // free the port at once, for the next attempt
  }

  /// Whether all ranks have connected, or the exchange failed more than kFailureRetention ago.
  [[nodiscard]] bool can_retire(std::uint64_t exchange_id, const JoinCount& join_count) const {
    if (!join_count.ended) return exchanges_.is_full(exchange_id);
    return (join_count.expected != 0 && join_count.count >= join_count.expected) ||
           std::chrono::steady_clock::now() - *join_count.ended > kFailureRetention;
  }

  void retire_ids() {
    std::erase_if(join_counts_, [&](const auto& entry) {
      if (!can_retire(entry.first, entry.second)) return false;
      ids_->remove(entry.first);
      exchanges_.forget(entry.first);
      return true;
    });
  }

  std::optional<Acceptor> acceptor_;  ///< empty once all ids have been used
  std::chrono::seconds host_timeout_;
  std::shared_ptr<IdTable> ids_;
  bool fixed_;
  ExchangeServer exchanges_{std::bind_front(&IdServer::note_end, this)};
  std::map<std::uint64_t, JoinCount> join_counts_;  ///< by exchange id, until the id is retired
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
  BootstrapHandle handle = BootstrapHandle::make();
  handle.address = placing.addresses.front();
  if (placing.wildcard) handle.net_namespace = namespace_identity("net");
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

}  // namespace

BootstrapHandle open_rendezvous(const SocketSettings& network, Scope scope) {
  Placing placing = place_server(network, scope);
  return ProcessTable<IdTable>::with_entry(server_key(placing, network.host_timeout), [&](auto& running) {
    if (const std::shared_ptr<IdTable> ids = running.lock()) {
      if (const std::optional<BootstrapHandle> handle = ids->add()) return *handle;
    }
    std::vector<Socket> listen_sockets = listen_at(placing);
    const BootstrapHandle handle = make_handle(placing);
    const auto ids = std::make_shared<IdTable>(handle);
    IdServer::start(std::move(listen_sockets), network.host_timeout, ids, false);
    running = ids;
    return handle;
  });
}

BootstrapHandle create_handle(const SocketSettings& network) {
  if (network.root_host.empty()) return open_rendezvous(network, Scope::kAnyMachine);
  return {.exchange_id = network.root_port, .address = root_address(network)};
}

void open_fixed_rendezvous(const BootstrapHandle& handle, std::chrono::seconds host_timeout) {
  Placing placing{{handle.address}};
  IdServer::start(listen_at(placing), host_timeout, std::make_shared<IdTable>(handle), true);
}

}  // namespace tutti::bootstrap
