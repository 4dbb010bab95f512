// Accepts connections on listening sockets, and hands over those that present a secret.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// An accepted connection. Sends on it never block.
struct Client {
  Connection connection;
  Hello hello{};
  /// Only for Purpose::kExchange: why the client cannot take part. Its exchange must fail with this error.
  std::optional<Error> rejection{};
};

/// Never blocks, so a silent client delays no other.
class Acceptor {
 public:
  /// The Hello in a connection's first frame, if it has a secret that the server knows.
  using Authenticate = std::function<std::optional<Hello>(std::span<const std::byte> body)>;

  explicit Acceptor(std::vector<Socket> listen_sockets) : listen_sockets_(std::move(listen_sockets)) {}

  void add_to(PollSet& poll_set);
  /// Returns the clients that have authenticated since the last call.
  std::list<Client> accept(const PollSet& poll_set, const Authenticate& authenticate);

 private:
  std::optional<Client> accept_from(const Socket& listen_socket);

  std::vector<Socket> listen_sockets_;
  /// A reserved descriptor, released to accept a client and tell it that descriptors have run out.
  std::optional<Socket> spare_ = Socket::spare();
  bool out_of_descriptors_ = false;    ///< even without `spare_`
  std::list<Client> unauthenticated_;  ///< the oldest first
};

}  // namespace tutti::bootstrap
