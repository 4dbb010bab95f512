#include "bootstrap/listener.hpp"

#include <algorithm>
#include <mutex>
#include <thread>

#include "support/process.hpp"
#include "support/process_table.hpp"

namespace tutti::bootstrap {
namespace {

/// How long a listener that closes waits for ranks to read its last answers.
constexpr std::chrono::milliseconds kFlushTime{200};

}  // namespace

/// The thread that serves the listeners of one network namespace, and what they share.
///
/// Locks are taken in this order: `observer_mutex_`, those of an observer, `mutex`, the Multiplexer's.
class Listener::Loop {
 public:
  static std::shared_ptr<Loop> share() {
    return ProcessTable<Loop>::with_entry(std::to_string(namespace_identity("net")), [](auto& entry) {
      std::shared_ptr<Loop> loop = entry.lock();
      if (!loop) entry = loop = std::make_shared<Loop>();
      return loop;
    });
  }

  /// Returns the address with its port.
  Address add(Listener& listener, const Address& address) {
    const std::scoped_lock lock(mutex);
    Port& port = ports_[address.text()];
    std::shared_ptr<Acceptor> acceptor = port.acceptor.lock();
    if (!acceptor) {
      std::vector<Socket> sockets;
      port.address = sockets.emplace_back(Socket::listen(address)).address();
      port.acceptor = acceptor = std::make_shared<Acceptor>(std::move(sockets));
      multiplexer->wakeup().signal();
    }
    listeners_.push_back(&listener);
    listener.acceptor_ = std::move(acceptor);
    return port.address;
  }

  void remove(Listener& listener) {
    std::unique_lock lock(mutex);
    listener.served_.wait_for(lock, kFlushTime, [&] { return !listener.exchanges_.has_output(); });
    std::erase(listeners_, &listener);
    listener.acceptor_.reset();
  }

  void set_observer(const Listener& listener, Observer* observer) {
    const std::scoped_lock lock(observer_mutex_);
    observers_.erase(&listener);
    if (observer == nullptr) return;
    observers_.emplace(&listener, observer);
    multiplexer->wakeup().signal();
  }

  std::mutex mutex;
  const std::shared_ptr<Multiplexer> multiplexer = std::make_shared<Multiplexer>();

 private:
  using Clock = std::chrono::steady_clock;

  struct Port {
    Address address;
    std::weak_ptr<Acceptor> acceptor;
  };

  void run(const std::stop_token& stop) {
    const Wakeup& wakeup = multiplexer->wakeup();
    const std::stop_callback waking(stop, [&] { wakeup.signal(); });
    while (!stop.stop_requested()) {
      try {
        PollSet poll_set = make_poll_set();
        poll_set.add(wakeup.descriptor());
        poll_set.wait();
        const bool woken = poll_set.is_ready(wakeup.descriptor());
        if (woken) wakeup.clear();
        serve(poll_set);
        notify_observers(receive_gossip(poll_set) || woken);
      } catch (...) {
        fail_all(Error::current());
        std::this_thread::sleep_for(kTick);  // memory may still be short
      }
    }
  }

  PollSet make_poll_set() {
    PollSet poll_set;
    const std::scoped_lock lock(mutex);
    for (const auto& [key, port] : ports_) {
      if (const auto acceptor = port.acceptor.lock()) acceptor->add_to(poll_set);
    }
    for (const Listener* listener : listeners_) {
      listener->exchanges_.add_to(poll_set);
      for (const Connection& rpc : listener->rpcs_) rpc.add_to(poll_set);
    }
    multiplexer->add_to(poll_set);
    if (ticking_)
      poll_set.wait_at_most(std::chrono::ceil<std::chrono::milliseconds>(next_tick_ - Clock::now()));
    return poll_set;
  }

  /// The listener whose secret is in `body`, or null. Requires `mutex`.
  [[nodiscard]] Listener* listener_of(std::span<const std::byte> body) const {
    const auto found = std::ranges::find_if(listeners_, [&](const Listener* listener) {
      return read_hello(body, listener->handle_.secret).has_value();
    });
    return found != listeners_.end() ? *found : nullptr;
  }

  [[nodiscard]] std::optional<Hello> authenticate(std::span<const std::byte> body) const {
    const Listener* listener = listener_of(body);
    return listener != nullptr ? read_hello(body, listener->handle_.secret) : std::nullopt;
  }

  void serve(const PollSet& poll_set) {
    const std::scoped_lock lock(mutex);
    for (Listener* listener : listeners_) listener->serve(poll_set);
    for (const auto& [key, port] : ports_) {
      const auto acceptor = port.acceptor.lock();
      if (!acceptor) continue;
      for (Client& client : acceptor->accept(poll_set, std::bind_front(&Loop::authenticate, this)))
        listener_of(bytes_of(client.hello))->admit(std::move(client));
    }
  }

  /// False if nothing has arrived.
  bool receive_gossip(const PollSet& poll_set) {
    std::list<LogicalConnection> opened;
    const std::scoped_lock lock(mutex);
    const bool arrived = multiplexer->receive(poll_set, opened);
    for (LogicalConnection& connection : opened) {
      const std::vector<std::byte> body = connection.receive().value_or(std::vector<std::byte>{});
      if (const std::optional<Hello> hello = authenticate(body))
        listener_of(body)->gossip_.emplace_back(std::move(connection), hello->rank);
    }
    return arrived;
  }

  void notify_observers(bool gossip) {
    const std::scoped_lock lock(observer_mutex_);
    ticking_ = !observers_.empty();
    const bool tick = Clock::now() >= next_tick_;
    if (tick) next_tick_ = Clock::now() + kTick;
    if (!gossip && !tick) return;
    for (const auto& [listener, observer] : observers_) {
      try {
        observer->on_gossip();
        if (tick) observer->on_tick();
      } catch (...) {
        observer->on_error(Error::current());
      }
    }
  }

  void fail_all(const Error& error) noexcept {
    const std::scoped_lock observer_lock(observer_mutex_);
    for (const auto& [listener, observer] : observers_) observer->on_error(error);
    const std::scoped_lock lock(mutex);
    for (Listener* listener : listeners_) listener->exchanges_.fail_all(error);
  }

  // Guarded by `mutex`.
  std::map<std::string, Port> ports_;  ///< by the address without its port
  std::vector<Listener*> listeners_;

  std::mutex observer_mutex_;  ///< held while observers are called
  std::map<const Listener*, Observer*> observers_;

  bool ticking_ = false;
  Clock::time_point next_tick_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

Listener::Listener(const Options& options, RpcHandler rpc_handler)
    : loop_(Loop::share()),
      host_timeout_(options.host_timeout),
      rpc_handler_(std::move(rpc_handler)),
      handle_(BootstrapHandle::make()) {
  handle_.address = loop_->add(*this, options.address);
}

Listener::~Listener() { loop_->remove(*this); }

void Listener::set_observer(Observer* observer) { loop_->set_observer(*this, observer); }

std::optional<Connection> Listener::take_tree_connection(std::uint64_t exchange_id,
                                                         std::chrono::milliseconds time) {
  std::unique_lock lock(loop_->mutex);
  if (!served_.wait_for(lock, time, [&] { return tree_connections_.contains(exchange_id); }))
    return std::nullopt;
  return std::move(tree_connections_.extract(exchange_id).mapped());
}

std::optional<LogicalConnection> Listener::open_gossip(const BootstrapHandle& peer, int rank, int ranks,
                                                       std::chrono::milliseconds time) {
  const Hello hello{peer.secret, peer.exchange_id, process_identity(),     rank,
                    ranks,       kProtocolVersion, Hello::Purpose::kGossip};
  return loop_->multiplexer->open(peer.address, hello, host_timeout_, time);
}

std::list<std::pair<LogicalConnection, int>> Listener::take_gossip() {
  const std::scoped_lock lock(loop_->mutex);
  return std::exchange(gossip_, {});
}

void Listener::admit(Client client) {
  client.connection.socket().set_host_timeout(host_timeout_);
  if (client.hello.purpose == Hello::Purpose::kGossip) {
    loop_->multiplexer->adopt(std::move(client.connection));
  } else if (client.hello.purpose == Hello::Purpose::kTree) {
    tree_connections_.emplace(client.hello.exchange_id, std::move(client.connection));
    served_.notify_all();
  } else if (client.hello.purpose == Hello::Purpose::kRpc && rpc_handler_) {
    rpcs_.push_back(std::move(client.connection));
  } else {
    exchanges_.admit(std::move(client));
  }
}

void Listener::serve(const PollSet& poll_set) {
  rpcs_.remove_if(
      [&](Connection& rpc) { return poll_set.is_ready(rpc.socket().descriptor()) && start_rpc(rpc); });
  if (!exchanges_.has_clients()) return;
  exchanges_.receive(poll_set);
  exchanges_.answer();
  served_.notify_all();
}

/// False if the request has yet to arrive.
bool Listener::start_rpc(Connection& connection) {
  std::optional<Frame> frame = connection.receive(kMaxRecordBytes);
  if (!frame) return connection.closed();
  rpc_worker_.post(
      [this, request = std::move(frame->body), peer = std::make_shared<Connection>(std::move(connection))] {
        try {
          try {
            peer->send(rpc_handler_(request));
          } catch (...) {
            peer->send(Error::current());
          }
        } catch (const std::bad_alloc&) {
          return;  // the peer sees its connection close
        }
      });
  return true;
}

}  // namespace tutti::bootstrap
