#include "ofi/provider.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>

#include "ofi/library.hpp"
#include "ofi/nic.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace tutti::ofi {
namespace {

/// How a provider moves data, in order of preference.
enum class ProviderClass : std::uint8_t {
  kRdma,
  kOtherRdma,
  kTcp,
  kOtherIp,
  kOnRequest,  ///< stays within a machine, or chooses its NICs itself
};

std::shared_ptr<fi_info> take_ownership(fi_info* info) { return {info, library().freeinfo}; }

/// Lists the providers with what Endpoints needs: RMA writes that carry 32 bits of remote completion data.
std::vector<Provider> query_providers(bool device_memory) {
  const auto hints = take_ownership(library().dupinfo(nullptr));
  if (!hints) throw std::bad_alloc();
  hints->caps =
      FI_RMA | FI_WRITE | FI_REMOTE_WRITE | (device_memory ? FI_HMEM | FI_READ | FI_REMOTE_READ : 0);
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->cq_data_size = sizeof(std::uint32_t);

  // Below 1.18, efa does not use RDMA on some cards. The structures of 1.18 are those of earlier headers.
  const auto version = min_of<std::uint32_t>(library().version(), FI_VERSION(1, 18));
  fi_info* first = nullptr;
  const int result = library().getinfo(version, nullptr, nullptr, 0, hints.get(), &first);
  if (result == -FI_ENODATA) return {};
  check(result, "list libfabric's providers");
  const auto list = take_ownership(first);
  std::vector<Provider> found;
  for (fi_info* info = first; info != nullptr; info = info->next) found.push_back({{list, info}});
  return found;
}

ProviderClass class_of(const Provider& provider) {
  const std::string name = provider.name();
  const std::string core = name.substr(0, name.find(';'));
  if (core == "tcp" || core == "net") return ProviderClass::kTcp;
  if (core == "sockets" || core == "udp") return ProviderClass::kOtherIp;
  if (core == "shm" || core == "sm2" || core == "psm3" || core == "ucx" || core == "lnx")
    return ProviderClass::kOnRequest;
  const bool common = name == "verbs;ofi_rxm" || name == "cxi" || provider.is_efa();
  return common ? ProviderClass::kRdma : ProviderClass::kOtherRdma;
}

bool is_layered(const Provider& provider) { return provider.name().find(';') != std::string::npos; }

bool is_on_interface(const Provider& provider, const bootstrap::Address& address) {
  const std::optional<bootstrap::Address> own = ip_address_of(*provider.info);
  return own && own->same_interface(address);
}

bool is_allowed_by_hca(const Provider& provider, const FabricSettings& settings) {
  return settings.nics.allows(provider.nic(), port_of(*provider.info));
}

bool has_wanted_gid(const Provider& provider, const FabricSettings& settings) {
  return !settings.gid_index || has_gid_index(*provider.info, *settings.gid_index);
}

bool cxi_has_completion_data() {
  const char* value = std::getenv("FI_CXI_ENABLE_WRITEDATA");
  return value != nullptr && std::set<std::string>{"1", "on", "yes", "true"}.contains(lower_case(value));
}

/// Why `provider` cannot be used; empty if it can.
std::string_view rejection_reason(const Provider& provider, const ProviderRequest& request) {
  const ProviderClass provider_class = class_of(provider);
  if (provider_class == ProviderClass::kOnRequest) {
    if (std::getenv("FI_PROVIDER") == nullptr) return "FI_PROVIDER does not ask for it";
    if (!provider.is_rdma()) return "";
  }
  if (!provider.is_rdma()) return is_on_interface(provider, request.address) ? "" : "another address";
  if (!request.settings.rdma) return "NCCL_IB_DISABLE or NCCL_NET rules out RDMA";
  if (request.address.is_loopback()) return "the job is confined to loopback";
  if (!is_allowed_by_hca(provider, request.settings)) return "NCCL_IB_HCA rules it out";
  if (is_link_down(*provider.info)) return "its link is down";
  if (provider.name() == "cxi" && !cxi_has_completion_data()) return "it needs FI_CXI_ENABLE_WRITEDATA=1";
  return "";
}

/// All that libfabric offers, on every NIC and address, best first.
std::vector<Provider> rank_providers(const ProviderRequest& request) {
  library();
  const SignalHandlerGuard signal_guard;
  std::vector<Provider> found = request.device_memory ? query_providers(true) : std::vector<Provider>{};
  // Only RDMA providers access device memory directly; the rest would copy it. Before libfabric 1.19, efa
  // cannot be made to flush it through the NIC.
  std::erase_if(found, [](const Provider& provider) {
    return !provider.is_rdma() || (provider.is_efa() && library().version() < FI_VERSION(1, 19));
  });
  std::ranges::move(query_providers(false), std::back_inserter(found));

  std::multimap<std::tuple<ProviderClass, bool, bool, bool, bool>, Provider> ranked;
  for (const Provider& provider : found) {
    const bool nearest = !request.nic.empty() && pci_address_of(*provider.info) == request.nic;
    ranked.emplace(std::tuple{class_of(provider), !nearest, !has_wanted_gid(provider, request.settings),
                              !is_on_interface(provider, request.address), is_layered(provider)},
                   provider);
  }
  std::ranges::copy(std::views::values(ranked), found.begin());
  return found;
}

/// The RDMA ports that the settings allow, each with the reason why libfabric has not listed it.
std::set<std::string> unlisted_ports(const FabricSettings& settings) {
  if (std::getenv("FI_PROVIDER") != nullptr) return {};
  std::set<std::string> ports;
  for (const RdmaPort& port : list_rdma_ports()) {
    if (!settings.nics.allows(port.nic, port.number)) continue;
    ports.insert(fmt::format("{}:{} ({})", port.nic, port.number,
                             port.is_active ? "libfabric does not offer it; see /dev/infiniband and fi_info"
                                            : "its link is down"));
  }
  return ports;
}

/// Sets the traffic class where libfabric can, and warns of settings that `provider` will not follow.
void apply_settings(const Provider& provider, const FabricSettings& settings) {
  if (settings.traffic_class && provider.name() == "cxi") {
    provider.info->tx_attr->tclass = fi_tc_dscp_set(*settings.traffic_class >> 2);
  } else if (settings.traffic_class && provider.is_rdma()) {
    warn_once(fmt::format(
        "NCCL_IB_TC is ignored: libfabric cannot set the traffic class of {}. With RoCE it is the NIC's "
        "default, which `cma_roce_tos -d {} -t {}` sets",
        provider.text(), provider.nic(), *settings.traffic_class));
  }
  if (provider.is_rdma() && !has_wanted_gid(provider, settings)) {
    warn_once(fmt::format(
        "NCCL_IB_GID_INDEX is ignored: {} connects by IP address, and that GID is none of its own",
        provider.text()));
  }
  if (class_of(provider) == ProviderClass::kOnRequest && provider.is_rdma() && !settings.nics.entries.empty())
    warn_once(fmt::format("NCCL_IB_HCA may be ignored: {} chooses its NICs itself", provider.name()));
}

}  // namespace

std::string Provider::name() const {
  // Provider efa has two fabrics, efa and efa-direct, which cannot talk to each other.
  const std::string_view fabric = info->fabric_attr->name;
  return std::string(fabric == "efa-direct" ? fabric : info->fabric_attr->prov_name);
}

std::string Provider::nic() const { return nic_name_of(*info); }

std::string Provider::identity() const {
  const std::optional<bootstrap::Address> address = ip_address_of(*info);
  return fmt::format("{} {} {} {}", text(), address ? address->text() : "", info->caps,
                     info->tx_attr->tclass);
}

bool Provider::is_rdma() const {
  return class_of(*this) < ProviderClass::kTcp || name() == "psm3" || name() == "ucx";
}

bool Provider::is_tcp() const { return class_of(*this) == ProviderClass::kTcp; }

bool Provider::is_plain_tcp() const { return is_tcp() && !is_layered(*this); }

bool Provider::supports_user_buffer_io() const {
  // A rank that fails truncates a write from a user buffer, which the peer's rxm layer does not survive.
  return is_plain_tcp() && (info->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_ENDPOINT)) == 0 &&
         std::min(info->tx_attr->iov_limit, info->tx_attr->rma_iov_limit) >= 2;
}

std::vector<std::string> find_rdma_nics(const ProviderRequest& request) {
  std::vector<std::string> nics;
  for (const Provider& provider : rank_providers(request)) {
    if (provider.is_rdma() && rejection_reason(provider, request).empty())
      nics.push_back(pci_address_of(*provider.info));
  }
  return nics;
}

Providers find_providers(const ProviderRequest& request) {
  std::vector<Provider> usable;
  std::set<std::string> refused;
  std::set<std::string> refused_rdma;
  for (const Provider& provider : rank_providers(request)) {
    if (const std::string_view reason = rejection_reason(provider, request); !reason.empty()) {
      const auto entry = refused.insert(fmt::format("{} ({})", provider.text(), reason)).first;
      if (class_of(provider) == ProviderClass::kRdma) refused_rdma.insert(*entry);
    } else if (std::ranges::find(usable, provider.name(), &Provider::name) == usable.end()) {
      usable.push_back(provider);
    }
  }
  if (!usable.empty()) {
    const FabricSettings& settings = request.settings;
    apply_settings(usable.front(), settings);
    if (usable.front().is_rdma() || !settings.rdma || request.address.is_loopback()) return {usable};
    if (refused_rdma.empty()) refused_rdma = unlisted_ports(settings);
    if (!refused_rdma.empty()) return {usable, fmt::format("cannot use {}", fmt::join(refused_rdma, ", "))};
    return {usable, settings.asks_for_rdma ? "has no RDMA NIC, although NCCL_NET asks for RDMA" : ""};
  }

  const char* asked = std::getenv("FI_PROVIDER");
  fail(
      ncclSystemError,
      "libfabric has no provider for this rank, which listens on {}. Asked for reliable datagrams and remote "
      "writes with completion data{}, it offered {}. See NCCL_SOCKET_IFNAME, FI_PROVIDER and fi_info",
      request.address.text(), asked != nullptr ? fmt::format(" from FI_PROVIDER={}", asked) : "",
      refused.empty() ? "nothing" : fmt::to_string(fmt::join(refused, ", ")));
}

}  // namespace tutti::ofi
