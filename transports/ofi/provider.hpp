// Chooses the libfabric providers, and the NIC, that a rank can use.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <string>
#include <vector>

#include "bootstrap/address.hpp"

namespace tutti::ofi {

struct ProviderRequest {
  bootstrap::Address address;  ///< where the rank listens; providers over IP must use that interface
  std::string nic;             ///< the PCI address of the nearest NIC, if that is known
  bool rdma = true;
  bool device_memory = false;  ///< the rank has device memory that a NIC might access
};

struct Provider {
  std::shared_ptr<fi_info> info;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string domain() const { return info->domain_attr->name; }
  [[nodiscard]] bool is_tcp() const;
  /// TCP with no other provider on top.
  [[nodiscard]] bool is_plain_tcp() const;
  /// Whether a write can take a second segment from unregistered memory and put it into a second remote
  /// region, and registering that region is nearly free.
  [[nodiscard]] bool supports_user_buffer_io() const;
  [[nodiscard]] bool supports_hmem() const { return (info->caps & FI_HMEM) != 0; }
};

/// The usable providers, one per name, best first. If there is none, throws and lists the rejected ones.
std::vector<Provider> find_providers(const ProviderRequest& request);

}  // namespace tutti::ofi
