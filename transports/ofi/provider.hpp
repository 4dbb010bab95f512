// Finds the libfabric providers, and the NICs, that a rank can use.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string>
#include <vector>

#include "bootstrap/address.hpp"
#include "settings/settings.hpp"

namespace tutti::ofi {

struct ProviderRequest {
  bootstrap::Address address;  ///< where the rank listens; providers over IP must use that interface
  FabricSettings settings{};
  std::string nic{};           ///< the PCI address of the nearest NIC, if that is known
  bool device_memory = false;  ///< that NIC may access the rank's device memory
};

/// A provider on one NIC.
struct Provider {
  std::shared_ptr<fi_info> info;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string nic() const;
  /// Such as "tcp on eth0".
  [[nodiscard]] std::string text() const { return name() + " on " + nic(); }
  /// Equal if the endpoints of one can serve the other.
  [[nodiscard]] std::string identity() const;

  [[nodiscard]] bool is_rdma() const;
  [[nodiscard]] bool is_efa() const { return name().starts_with("efa"); }
  [[nodiscard]] bool is_shm() const { return name() == "shm"; }
  [[nodiscard]] bool is_tcp() const;
  /// TCP with no other provider on top.
  [[nodiscard]] bool is_plain_tcp() const;
  /// Whether a write can take a second segment from unregistered memory and put it into a second remote
  /// region, and registering that region is nearly free.
  [[nodiscard]] bool supports_user_buffer_io() const;
  [[nodiscard]] bool supports_hmem() const { return (info->caps & FI_HMEM) != 0; }
};

/// The PCI addresses of the RDMA NICs that the rank can use.
std::vector<std::string> find_rdma_nics(const ProviderRequest& request);

struct Providers {
  std::vector<Provider> usable;  ///< each on its best NIC, best first
  /// Why none is for RDMA, although the rank has such a NIC or NCCL_NET asks for one. Else empty.
  std::string rdma_problem{};
};

/// Warns of a setting that cannot be followed. If no provider is usable, throws and lists the rejected ones.
Providers find_providers(const ProviderRequest& request);

}  // namespace tutti::ofi
