#include "ofi/nic.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>

#include <filesystem>
#include <fstream>
#include <memory>

namespace tutti::ofi {
namespace {

template <class Value>
Value read_value(const std::string& path) {
  Value value{};
  std::ifstream(path) >> value;
  return value;
}

/// The sysfs folder of the network interface that has the provider's IP address; empty if there is none.
std::string interface_folder_of(const fi_info& info) {
  const std::optional<bootstrap::Address> address = ip_address_of(info);
  ifaddrs* first = nullptr;
  if (!address || getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* other = entry->ifa_addr;
    if (other != nullptr && other->sa_family == address->get()->sa_family &&
        bootstrap::Address(*other).same_interface(*address))
      return fmt::format("/sys/class/net/{}/", entry->ifa_name);
  }
  return {};
}

std::string port_folder(const fi_info& info, int port) {
  return fmt::format("/sys/class/infiniband/{}/ports/{}/", nic_name_of(info), port);
}

}  // namespace

std::string nic_name_of(const fi_info& info) {
  const bool named =
      info.nic != nullptr && info.nic->device_attr != nullptr && info.nic->device_attr->name != nullptr;
  return named ? info.nic->device_attr->name : info.domain_attr->name;
}

std::string pci_address_of(const fi_info& info) {
  const fid_nic* card = info.nic;
  if (card == nullptr || card->bus_attr == nullptr || card->bus_attr->bus_type != FI_BUS_PCI) return {};
  const fi_pci_attr& pci = card->bus_attr->attr.pci;
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id);
}

std::optional<bootstrap::Address> ip_address_of(const fi_info& info) {
  const bool ip = info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6 ||
                  info.addr_format == FI_SOCKADDR;
  if (!ip || info.src_addr == nullptr) return std::nullopt;
  return bootstrap::Address(*static_cast<const sockaddr*>(info.src_addr));
}

int port_of(const fi_info& info) {
  std::error_code ignored;
  if (!std::filesystem::exists(port_folder(info, 2), ignored)) return 1;
  return read_value<int>(interface_folder_of(info) + "dev_port") + 1;
}

bool has_gid_index(const fi_info& info, unsigned index) {
  const std::optional<bootstrap::Address> address = ip_address_of(info);
  const auto text =
      read_value<std::string>(fmt::format("{}gids/{}", port_folder(info, port_of(info)), index));
  sockaddr_in6 gid{.sin6_family = AF_INET6};
  if (!address || inet_pton(AF_INET6, text.c_str(), &gid.sin6_addr) != 1) return false;
  const sockaddr_in mapped{.sin_family = AF_INET, .sin_addr = {gid.sin6_addr.s6_addr32[3]}};
  const bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&gid.sin6_addr);
  return address->same_interface(bootstrap::Address(is_ipv4 ? reinterpret_cast<const sockaddr&>(mapped)
                                                            : reinterpret_cast<const sockaddr&>(gid)));
}

bool is_link_down(const fi_info& info) {
  return info.nic != nullptr && info.nic->link_attr != nullptr && info.nic->link_attr->state == FI_LINK_DOWN;
}

std::vector<RdmaPort> list_rdma_ports() {
  constexpr int kActive = 4;  // the file holds "4: ACTIVE"
  std::vector<RdmaPort> ports;
  std::error_code ignored;
  for (const auto& nic : std::filesystem::directory_iterator("/sys/class/infiniband", ignored)) {
    for (int number = 1;; ++number) {
      const int state = read_value<int>(fmt::format("{}/ports/{}/state", nic.path().string(), number));
      if (state == 0) break;
      ports.push_back({nic.path().filename(), number, state == kActive});
    }
  }
  return ports;
}

double link_rate_of(const fi_info& info) {
  if (info.nic != nullptr && info.nic->link_attr != nullptr && info.nic->link_attr->speed != 0)
    return static_cast<double>(info.nic->link_attr->speed) / 8e6;
  return std::max(read_value<double>(interface_folder_of(info) + "speed"), 0.0) / 8;  // in Mb/s, or -1
}

}  // namespace tutti::ofi
