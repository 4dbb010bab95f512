#include "bootstrap/socket.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>
#include <set>

#include "support/error.hpp"

namespace tutti::bootstrap {
namespace {

/// Forked workers of the application would keep a dead rank's connections open. So in a forked child, the
/// descriptor of every Socket is replaced with an unconnected socket.
class OpenSockets {
 public:
  /// Never destroyed: threads may use sockets while the process exits.
  static OpenSockets& instance() {
    static auto* sockets = new OpenSockets;
    return *sockets;
  }

  void add(int descriptor) {
    const std::scoped_lock lock(mutex_);
    descriptors_.insert(descriptor);
  }
  void remove(int descriptor) {
    const std::scoped_lock lock(mutex_);
    descriptors_.erase(descriptor);
  }

 private:
  OpenSockets() {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().replace_in_child(); });
  }

  void replace_in_child() {
    const int unconnected = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (const int descriptor : descriptors_) dup3(unconnected, descriptor, O_CLOEXEC);
    close(unconnected);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<int> descriptors_;
};

/// Ignores errors: a socket works without these options.
void set_option(int descriptor, int level, int name, std::int64_t value) {
  const auto number = static_cast<int>(value);
  setsockopt(descriptor, level, name, &number, sizeof number);
}

/// Waits for a non-blocking connect() to finish, and returns its errno.
int await_connection(int descriptor, std::chrono::milliseconds time) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + time;
  pollfd poll_fd{.fd = descriptor, .events = POLLOUT, .revents = 0};
  while (poll(&poll_fd, 1, static_cast<int>(time.count())) <= 0) {
    time = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (time.count() <= 0) return ETIMEDOUT;
  }
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

}  // namespace

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) fail_system("open a socket");
  OpenSockets::instance().add(descriptor);
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
}

Socket::~Socket() {
  if (descriptor_ < 0) return;
  shutdown(descriptor_, SHUT_RDWR);  // a child that is being spawned holds the descriptor too
  OpenSockets::instance().remove(descriptor_);
  close(descriptor_);
}

Socket Socket::listen(const Address& address) {
  Socket socket(::socket(address.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  set_option(socket.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);  // successive jobs reuse a fixed port
  // For 10 s, accept() does not return a connection that has sent no data.
  set_option(socket.descriptor_, IPPROTO_TCP, TCP_DEFER_ACCEPT, 10);
  const std::string action = "listen on " + address.text();
  if (bind(socket.descriptor_, address.get(), address.size()) != 0 ||
      ::listen(socket.descriptor_, SOMAXCONN) != 0) {
    fail_system(action);
  }
  return socket;
}

std::optional<Socket> Socket::connect(const Address& address, std::chrono::milliseconds time) {
  Socket socket(::socket(address.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  int error = ::connect(socket.descriptor_, address.get(), address.size()) == 0 ? 0 : errno;
  if (error == EINPROGRESS) error = await_connection(socket.descriptor_, time);
  if (error == ECONNREFUSED || error == ECONNRESET) return std::nullopt;
  if (error != 0) {
    fail(is_unreachable(error) ? ncclRemoteError : ncclSystemError, "cannot connect to {}: {}",
         address.text(), std::generic_category().message(error));
  }
  // A TCP socket that connects to an unused local port can end up connected to itself.
  if (socket.address().text() == address.text()) return std::nullopt;
  fcntl(socket.descriptor_, F_SETFL, 0);  // sends block
  return socket;
}

std::optional<Socket> Socket::spare() {
  const int descriptor = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  return descriptor < 0 ? std::nullopt : std::optional(Socket(descriptor));
}

std::pair<Socket, Socket> Socket::pair() {
  std::array<int, 2> descriptors{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, descriptors.data()) != 0)
    fail_system("open a pair of sockets");
  return {Socket(descriptors[0]), Socket(descriptors[1])};
}

Address Socket::address() const {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getsockname(descriptor_, address, &size) != 0) fail_system("read a socket's address");
  return Address(*address);
}

void Socket::set_host_timeout(std::chrono::seconds time) const {
  const std::int64_t probe_seconds = std::clamp<std::int64_t>(time.count() / 10, 1, 60);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPIDLE, probe_seconds);
  set_option(descriptor_, IPPROTO_TCP, TCP_KEEPINTVL, probe_seconds);
  set_option(descriptor_, IPPROTO_TCP, TCP_USER_TIMEOUT, std::chrono::milliseconds(time).count());
  set_option(descriptor_, SOL_SOCKET, SO_KEEPALIVE, 1);
}

std::optional<Socket> Socket::accept() const {
  const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) return std::nullopt;
  return Socket(accepted);
}

bool Socket::send(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes = bytes.subspan(static_cast<std::size_t>(sent));
  }
  return true;
}

std::optional<std::size_t> Socket::send_some(std::span<const std::byte> bytes) const {
  const ssize_t sent = ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent >= 0) return static_cast<std::size_t>(sent);
  if (errno == EAGAIN || errno == EINTR) return 0;
  return std::nullopt;
}

std::optional<std::size_t> Socket::receive_some(std::span<std::byte> into) const {
  const ssize_t received = recv(descriptor_, into.data(), into.size(), MSG_DONTWAIT);
  if (received > 0) return static_cast<std::size_t>(received);
  if (received == 0) errno = 0;
  if (errno == EAGAIN || errno == EINTR) return 0;
  return std::nullopt;
}

bool Socket::readable_within(std::chrono::milliseconds time) const {
  pollfd poll_fd{.fd = descriptor_, .events = POLLIN, .revents = 0};
  return poll(&poll_fd, 1, static_cast<int>(time.count())) > 0;
}

void PollSet::wait_at_most(std::chrono::milliseconds time) {
  const int milliseconds = std::max(static_cast<int>(time.count()), 0);
  if (milliseconds_ < 0 || milliseconds < milliseconds_) milliseconds_ = milliseconds;
}

void PollSet::wait() {
  if (poll(entries_.data(), entries_.size(), milliseconds_) < 0 && errno != EINTR)
    fail_system("wait for ranks");
  std::erase_if(entries_, [](const pollfd& entry) { return entry.revents == 0; });
  std::ranges::sort(entries_, {}, &pollfd::fd);
}

bool PollSet::is_ready(int descriptor) const {
  return std::ranges::binary_search(entries_, descriptor, {}, &pollfd::fd);
}

Wakeup::Wakeup() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) fail_system("open an event descriptor");
}

Wakeup::~Wakeup() { close(descriptor_); }

void Wakeup::signal() const { eventfd_write(descriptor_, 1); }

void Wakeup::clear() const {
  eventfd_t count = 0;
  eventfd_read(descriptor_, &count);
}

}  // namespace tutti::bootstrap
