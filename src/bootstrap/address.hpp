// Socket addresses, and which one to listen on.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "settings/settings.hpp"

namespace tutti::bootstrap {

/// IPv4 or IPv6. Plain data: ranks exchange it.
class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr& address);

  static Address loopback(bool ipv6 = false);

  [[nodiscard]] bool is_set() const { return storage_.sin6_family != AF_UNSPEC; }
  [[nodiscard]] bool is_ipv6() const { return storage_.sin6_family == AF_INET6; }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const { return is_ipv6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in); }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_loopback() const;
  /// Whether the two differ in their ports at most.
  [[nodiscard]] bool same_interface(const Address& other) const;

 private:
  sockaddr_in6 storage_{};
};

struct Interface {
  std::string name;
  Address address;
};

/// Those that `network` allows: of IPv4, or else of IPv6. If it names none, those that may lead off the
/// machine. Throws if there is none.
std::vector<Address> choose_interfaces(const Network& network, std::span<const Interface> interfaces);

/// Where this process may listen, with the ports left to the system.
std::vector<Address> listening_addresses(const Network& network);

/// Of these, the one from which the system would reach `peer`, or else the first.
Address address_towards(const Network& network, const Address& peer);

/// That of NCCL_COMM_ID.
Address root_address(const Network& network);

}  // namespace tutti::bootstrap
