#include "bootstrap/address.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <set>

#include "support/error.hpp"
#include "support/text.hpp"

namespace tutti::bootstrap {
namespace {

constexpr std::string_view kDefaultInterfaceFilter = "^lo,docker,virbr,br-,veth,cni";

std::vector<Interface> running_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_system("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    interfaces.push_back({entry->ifa_name, Address(*entry->ifa_addr)});
  }
  return interfaces;
}

/// `list` has the syntax of NCCL_SOCKET_IFNAME: name prefixes, "^" to exclude, "=" for exact names.
bool is_allowed(std::string_view name, std::string_view list) {
  const bool inverted = consume(list, "^");
  const bool exact = consume(list, "=");
  const auto matches = [&](std::string_view entry) {
    const std::string wanted = lower_case(entry);
    return !entry.empty() && (exact ? lower_case(name) == wanted : lower_case(name).starts_with(wanted));
  };
  return std::ranges::any_of(split(list, ","), matches) != inverted;
}

/// The local address that routes to `peer`. Connecting a datagram socket sends nothing.
std::optional<Address> source_address_for(const Address& peer) {
  const int descriptor = socket(peer.get()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) fail_system("open a socket");
  sockaddr_storage storage{};
  auto* source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  const bool routed =
      connect(descriptor, peer.get(), peer.size()) == 0 && getsockname(descriptor, source, &size) == 0;
  close(descriptor);
  return routed ? std::optional(Address(*source)) : std::nullopt;
}

}  // namespace

Address::Address(const sockaddr& address) {
  std::memcpy(&storage_, &address,
              address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
}

Address Address::loopback(bool ipv6) {
  Address address;
  if (ipv6) {
    address.storage_ = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  } else {
    const sockaddr_in ipv4{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    std::memcpy(&address.storage_, &ipv4, sizeof ipv4);
  }
  return address;
}

Address Address::wildcard(bool ipv6) {
  Address address;
  address.storage_.sin6_family = ipv6 ? AF_INET6 : AF_INET;
  return address;
}

Address Address::with_port_of(const Address& other) const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address address = *this;
  address.storage_.sin6_port = other.storage_.sin6_port;
  return address;
}

std::string Address::text() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(get(), size(), host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return is_ipv6() ? fmt::format("[{}]:{}", host.data(), port.data())
                   : fmt::format("{}:{}", host.data(), port.data());
}

bool Address::is_loopback() const {
  if (is_ipv6()) return same_interface(loopback(true));
  return ntohl(reinterpret_cast<const sockaddr_in*>(&storage_)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool Address::same_interface(const Address& other) const {
  const auto without_port = [](const Address& address) {
    const std::string text = address.text();
    return text.substr(0, text.rfind(':'));
  };
  return without_port(*this) == without_port(other);
}

std::vector<Address> choose_interfaces(const SocketSettings& network, std::span<const Interface> interfaces) {
  const std::string_view list =
      network.interfaces.empty() ? kDefaultInterfaceFilter : std::string_view(network.interfaces);
  std::set<std::string_view> names;
  for (const bool ipv6 : {false, true}) {
    std::vector<Address> allowed;
    for (const auto& [name, address] : interfaces) {
      if (address.is_ipv6() != ipv6 || network.ipv6.value_or(ipv6) != ipv6) continue;
      if (is_allowed(name, list)) allowed.push_back(address);
      names.insert(name);
    }
    if (!allowed.empty()) return allowed;
  }
  if (network.interfaces.empty()) {
    fail(ncclSystemError,
         "the job spans machines, but none of the running interfaces ({}) seems to lead off this one; name "
         "one in NCCL_SOCKET_IFNAME",
         fmt::join(names, ", "));
  }
  fail(ncclSystemError, "NCCL_SOCKET_IFNAME is \"{}\", which allows none of the running interfaces{}: {}",
       network.interfaces, network.ipv6 ? " of NCCL_SOCKET_FAMILY" : "", fmt::join(names, ", "));
}

std::vector<Address> allowed_addresses(const SocketSettings& network) {
  return choose_interfaces(network, running_interfaces());
}

Address address_towards(const SocketSettings& network, const Address& peer) {
  if (network.interfaces.empty() && peer.is_loopback())
    return Address::loopback(network.ipv6.value_or(false));
  const std::vector<Address> own = allowed_addresses(network);
  if (const auto source = own.size() > 1 ? source_address_for(peer) : std::nullopt) {
    for (const Address& address : own) {
      if (address.same_interface(*source)) return address;
    }
  }
  return own.front();
}

Address root_address(const SocketSettings& network) {
  addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  if (network.ipv6) hints.ai_family = *network.ipv6 ? AF_INET6 : AF_INET;
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(network.root_host.c_str(), std::to_string(network.root_port).c_str(), &hints, &found);
  if (error != 0) {
    fail(ncclInvalidArgument, "cannot find {}, the host of NCCL_COMM_ID: {}", network.root_host,
         gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return Address(*found->ai_addr);
}

}  // namespace tutti::bootstrap
