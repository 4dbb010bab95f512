#include "bootstrap/acceptor.hpp"

namespace tutti::bootstrap {
namespace {

/// The maximum number of clients that have not sent the secret yet. A new client evicts the oldest.
constexpr std::size_t kMaxUnauthenticated = 32;

/// False if `client` has yet to send its Hello. Otherwise moves it to `admitted`, or leaves it to be closed.
bool greet(Client& client, const Acceptor::Authenticate& authenticate, std::list<Client>& admitted) {
  const std::optional<Frame> frame = client.connection.receive(kMaxRecordBytes);
  if (!frame) return client.connection.closed();
  const std::optional<Hello> hello = authenticate(frame->body);
  if (!hello) return true;
  client.hello = *hello;
  if (hello->version != kProtocolVersion) {
    client.rejection =
        Error(ncclInvalidUsage,
              fmt::format("one rank speaks protocol {} and another {}; use one Tutti version on all ranks",
                          hello->version, kProtocolVersion));
  }
  if (client.rejection && hello->purpose != Hello::Purpose::kExchange) {
    client.connection.send(*client.rejection);
  } else {
    admitted.push_back(std::move(client));
  }
  return true;
}

}  // namespace

void Acceptor::add_to(PollSet& poll_set) {
  if (!spare_) spare_ = Socket::spare();
  for (const Client& client : unauthenticated_) client.connection.add_to(poll_set);
  // A connection that could not be accepted keeps its listening socket readable, so pause before trying
  // again.
  if (std::exchange(out_of_descriptors_, false)) return poll_set.wait_at_most(std::chrono::milliseconds(1));
  for (const Socket& listen_socket : listen_sockets_) poll_set.add(listen_socket.descriptor());
}

std::list<Client> Acceptor::accept(const PollSet& poll_set, const Authenticate& authenticate) {
  std::list<Client> admitted;
  unauthenticated_.remove_if([&](Client& client) {
    return poll_set.is_ready(client.connection.socket().descriptor()) &&
           greet(client, authenticate, admitted);
  });
  for (const Socket& listen_socket : listen_sockets_) {
    if (!poll_set.is_ready(listen_socket.descriptor())) continue;
    // A bounded number, so that a flood does not starve the existing clients.
    for (std::size_t accepted = 0; accepted < kMaxUnauthenticated; ++accepted) {
      std::optional<Client> client = accept_from(listen_socket);
      if (!client) break;
      if (!greet(*client, authenticate, admitted)) unauthenticated_.push_back(std::move(*client));
      if (unauthenticated_.size() > kMaxUnauthenticated) unauthenticated_.pop_front();
    }
  }
  return admitted;
}

std::optional<Client> Acceptor::accept_from(const Socket& listen_socket) {
  std::optional<Error> rejection;
  while (listen_socket.readable_within({})) {
    try {
      std::optional<Socket> socket = listen_socket.accept();
      if (!socket) break;
      return Client{Connection(std::move(*socket), Connection::Sends::kQueue), {}, rejection};
    } catch (const Error& error) {
      if (!unauthenticated_.empty()) {
        unauthenticated_.pop_front();
      } else if (spare_) {
        spare_.reset();
        rejection = Error(ncclRemoteError, fmt::format("the process where the ranks meet {}", error.what()));
      } else {
        out_of_descriptors_ = true;
        break;
      }
    }
  }
  return std::nullopt;
}

}  // namespace tutti::bootstrap
