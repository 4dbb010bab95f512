#include "ofi/provider.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "ofi/library.hpp"
#include "support/error.hpp"
#include "support/math.hpp"

namespace tutti::ofi {
namespace {

/// How a provider moves data, in order of preference.
enum class ProviderClass : std::uint8_t { kRdma, kTcp, kOtherIp, kMemory };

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

  // Below 1.18, efa does not use RDMA on some cards.
  constexpr std::uint32_t kMaxApiVersion =
      std::min(FI_VERSION(1, 18), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
  const std::uint32_t version = min_of(library().version(), kMaxApiVersion);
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
  return core == "shm" || core == "sm2" ? ProviderClass::kMemory : ProviderClass::kRdma;
}

bool is_layered(const Provider& provider) { return provider.name().find(';') != std::string::npos; }

bool is_on_interface(const Provider& provider, const bootstrap::Address& address) {
  const fi_info& info = *provider.info;
  const bool ip = info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6 ||
                  info.addr_format == FI_SOCKADDR;
  return ip && info.src_addr != nullptr &&
         bootstrap::Address(*static_cast<sockaddr*>(info.src_addr)).same_interface(address);
}

bool is_at_pci_address(const Provider& provider, std::string_view nic) {
  const fid_nic* card = provider.info->nic;
  if (card == nullptr || card->bus_attr == nullptr || card->bus_attr->bus_type != FI_BUS_PCI) return false;
  const fi_pci_attr& pci = card->bus_attr->attr.pci;
  return nic ==
         fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id);
}

/// Why `provider` cannot be used; empty if it can.
std::string_view rejection_reason(const Provider& provider, const ProviderRequest& request) {
  switch (class_of(provider)) {
    case ProviderClass::kRdma:
      if (!request.rdma) return "NCCL_IB_DISABLE is set";
      if (provider.name() == "cxi" && std::getenv("FI_CXI_ENABLE_WRITEDATA") == nullptr)
        return "it needs FI_CXI_ENABLE_WRITEDATA=1";
      return request.address.is_loopback() ? "the job is confined to loopback" : "";
    case ProviderClass::kTcp:
    case ProviderClass::kOtherIp:
      return is_on_interface(provider, request.address) ? "" : "another address";
    case ProviderClass::kMemory:
      break;
  }
  return std::getenv("FI_PROVIDER") != nullptr
             ? ""
             : "it stays within a machine, and FI_PROVIDER does not ask for it";
}

}  // namespace

std::string Provider::name() const {
  // Provider efa has two fabrics, efa and efa-direct, which cannot talk to each other.
  const std::string_view fabric = info->fabric_attr->name;
  return std::string(fabric == "efa-direct" ? fabric : info->fabric_attr->prov_name);
}

bool Provider::is_tcp() const { return class_of(*this) == ProviderClass::kTcp; }

bool Provider::is_plain_tcp() const { return is_tcp() && !is_layered(*this); }

bool Provider::supports_user_buffer_io() const {
  // A rank that fails truncates a write from a user buffer, which the peer's rxm layer does not survive.
  return is_plain_tcp() && (info->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_ENDPOINT)) == 0 &&
         std::min(info->tx_attr->iov_limit, info->tx_attr->rma_iov_limit) >= 2;
}

std::vector<Provider> find_providers(const ProviderRequest& request) {
  library();
  const SignalHandlerGuard signal_guard;
  std::vector<Provider> found = request.device_memory ? query_providers(true) : std::vector<Provider>{};
  // Only RDMA providers access device memory directly; the rest would copy it.
  std::erase_if(found, [](const Provider& provider) { return class_of(provider) != ProviderClass::kRdma; });
  std::ranges::move(query_providers(false), std::back_inserter(found));

  // Sort by class, then nearest NIC first, then unlayered providers first, because they are faster.
  std::multimap<std::tuple<ProviderClass, bool, bool>, Provider> ranked;
  for (const Provider& provider : found) {
    ranked.emplace(
        std::tuple{class_of(provider), !is_at_pci_address(provider, request.nic), is_layered(provider)},
        provider);
  }
  std::vector<Provider> usable;
  std::set<std::string> refused;
  for (const auto& [sort_key, provider] : ranked) {
    if (const std::string_view reason = rejection_reason(provider, request); !reason.empty()) {
      refused.insert(fmt::format("{} on {} ({})", provider.name(), provider.domain(), reason));
    } else if (std::ranges::find(usable, provider.name(), &Provider::name) == usable.end()) {
      usable.push_back(provider);
    }
  }
  if (!usable.empty()) return usable;

  const char* asked = std::getenv("FI_PROVIDER");
  fail(
      ncclSystemError,
      "libfabric has no provider for this rank, which listens on {}. Asked for reliable datagrams and remote "
      "writes with completion data{}, it offered {}. See NCCL_SOCKET_IFNAME, FI_PROVIDER and fi_info",
      request.address.text(), asked != nullptr ? fmt::format(" from FI_PROVIDER={}", asked) : "",
      refused.empty() ? "nothing" : fmt::to_string(fmt::join(refused, ", ")));
}

}  // namespace tutti::ofi
