// Which of libfabric's providers, and which NIC, a rank can use.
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
  bool device_memory = false;  ///< the rank has some that a NIC might reach
};

struct Provider {
  std::shared_ptr<fi_info> info;

  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string domain() const { return info->domain_attr->name; }
  [[nodiscard]] bool is_tcp() const;
  /// TCP with no other provider on top.
  [[nodiscard]] bool is_plain_tcp() const;
  /// Whether a write can take a second part from memory that is not registered, and put it into a second
  /// region, which costs next to nothing to register.
  [[nodiscard]] bool reaches_any_memory() const;
  [[nodiscard]] bool reaches_devices() const { return (info->caps & FI_HMEM) != 0; }
};

/// One for each name, from the best. If there is none, it throws and lists what it found.
std::vector<Provider> find_providers(const ProviderRequest& request);

}  // namespace tutti::ofi
