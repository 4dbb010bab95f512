// Facts about the NIC behind a libfabric provider, from libfabric and from sysfs.
#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <string>
#include <vector>

#include "bootstrap/address.hpp"

namespace tutti::ofi {

/// Such as "mlx5_0", or "eth0" for a provider over IP.
std::string nic_name_of(const fi_info& info);

/// Such as "0000:41:00.0"; empty if unknown.
std::string pci_address_of(const fi_info& info);

/// Null if the provider's addresses are not IP addresses.
std::optional<bootstrap::Address> ip_address_of(const fi_info& info);

/// The number of the NIC's port, from 1.
int port_of(const fi_info& info);

/// Whether the provider's IP address is entry `index` of its port's GID table, as it can be with RoCE.
bool has_gid_index(const fi_info& info, unsigned index);

bool is_link_down(const fi_info& info);

struct RdmaPort {
  std::string nic;
  int number = 1;
  bool is_active = false;
};

/// All that the kernel has. libfabric lists only those that it can use.
std::vector<RdmaPort> list_rdma_ports();

/// In bytes per microsecond; 0 if unknown.
double link_rate_of(const fi_info& info);

}  // namespace tutti::ofi
