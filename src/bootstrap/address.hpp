// Socket addresses, and the choice of the network interface to listen on.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "settings/settings.hpp"

namespace tutti::bootstrap {

/// An IPv4 or IPv6 address and port. Trivially copyable, so that ranks can exchange it.
class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr& address);

  static Address loopback(bool ipv6 = false);
  /// Stands for every interface of one family.
  static Address wildcard(bool ipv6);

  [[nodiscard]] bool is_set() const { return storage_.sin6_family != AF_UNSPEC; }
  [[nodiscard]] bool is_ipv6() const { return storage_.sin6_family == AF_INET6; }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const { return is_ipv6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in); }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] Address with_port_of(const Address& other) const;
  /// Whether the addresses are equal, ignoring their ports.
  [[nodiscard]] bool same_interface(const Address& other) const;

 private:
  sockaddr_in6 storage_{};
};

struct Interface {
  std::string name;
  Address address;
};

/// The IPv4 addresses of the interfaces that `network` allows, or if there are none, the IPv6 addresses. By
/// default loopback and virtual interfaces are excluded. Throws if no interface is allowed.
std::vector<Address> choose_interfaces(const SocketSettings& network, std::span<const Interface> interfaces);

/// choose_interfaces() among the running interfaces. Each address has port 0.
std::vector<Address> allowed_addresses(const SocketSettings& network);

/// The address at which to listen for ranks that can reach `peer`: the entry of allowed_addresses() that
/// routes to `peer`, or else the first. Loopback if `peer` is on loopback and no interface is named.
Address address_towards(const SocketSettings& network, const Address& peer);

/// Resolves the host and port in NCCL_COMM_ID.
Address root_address(const SocketSettings& network);

}  // namespace tutti::bootstrap
