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

/// How a provider moves data, from the best way.
enum class Carrier : std::uint8_t { kRdma, kTcp, kOtherIp, kMemory };

std::shared_ptr<fi_info> own(fi_info* info) { return {info, library().freeinfo}; }

/// All that a port needs: writes that carry a word to the target's completion queue.
std::vector<Provider> ask(bool device_memory) {
  const auto hints = own(library().dupinfo(nullptr));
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
  constexpr std::uint32_t kWanted =
      std::min(FI_VERSION(1, 18), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
  const std::uint32_t version = min_of(library().version(), kWanted);
  fi_info* first = nullptr;
  const int result = library().getinfo(version, nullptr, nullptr, 0, hints.get(), &first);
  if (result == -FI_ENODATA) return {};
  check(result, "list libfabric's providers");
  const auto list = own(first);
  std::vector<Provider> found;
  for (fi_info* info = first; info != nullptr; info = info->next) found.push_back({{list, info}});
  return found;
}

Carrier carrier_of(const Provider& provider) {
  const std::string name = provider.name();
  const std::string core = name.substr(0, name.find(';'));
  if (core == "tcp" || core == "net") return Carrier::kTcp;
  if (core == "sockets" || core == "udp") return Carrier::kOtherIp;
  return core == "shm" || core == "sm2" ? Carrier::kMemory : Carrier::kRdma;
}

bool is_layered(const Provider& provider) { return provider.name().find(';') != std::string::npos; }

bool is_on(const Provider& provider, const bootstrap::Address& address) {
  const fi_info& info = *provider.info;
  const bool ip = info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6 ||
                  info.addr_format == FI_SOCKADDR;
  return ip && info.src_addr != nullptr &&
         bootstrap::Address(*static_cast<sockaddr*>(info.src_addr)).same_interface(address);
}

bool is_at(const Provider& provider, std::string_view nic) {
  const fid_nic* card = provider.info->nic;
  if (card == nullptr || card->bus_attr == nullptr || card->bus_attr->bus_type != FI_BUS_PCI) return false;
  const fi_pci_attr& pci = card->bus_attr->attr.pci;
  return nic ==
         fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.domain_id, pci.bus_id, pci.device_id, pci.function_id);
}

/// Empty if there is none.
std::string_view objection(const Provider& provider, const ProviderRequest& request) {
  switch (carrier_of(provider)) {
    case Carrier::kRdma:
      if (!request.rdma) return "NCCL_IB_DISABLE is set";
      if (provider.name() == "cxi" && std::getenv("FI_CXI_ENABLE_WRITEDATA") == nullptr)
        return "it needs FI_CXI_ENABLE_WRITEDATA=1";
      return request.address.is_loopback() ? "the job is confined to loopback" : "";
    case Carrier::kTcp:
    case Carrier::kOtherIp:
      return is_on(provider, request.address) ? "" : "another address";
    case Carrier::kMemory:
      break;
  }
  return std::getenv("FI_PROVIDER") != nullptr
             ? ""
             : "it stays within a machine, and FI_PROVIDER does not ask for it";
}

}  // namespace

std::string Provider::name() const {
  const std::string_view fabric = info->fabric_attr->name;  // efa has two, which cannot talk to each other
  return std::string(fabric == "efa-direct" ? fabric : info->fabric_attr->prov_name);
}

bool Provider::is_tcp() const { return carrier_of(*this) == Carrier::kTcp; }

bool Provider::is_plain_tcp() const { return is_tcp() && !is_layered(*this); }

bool Provider::reaches_any_memory() const {
  // A rank that fails cuts such a write short, which the peer's rxm does not survive.
  return is_plain_tcp() && (info->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_ENDPOINT)) == 0 &&
         std::min(info->tx_attr->iov_limit, info->tx_attr->rma_iov_limit) >= 2;
}

std::vector<Provider> find_providers(const ProviderRequest& request) {
  library();
  const SignalHandlerGuard keeper;
  std::vector<Provider> found = request.device_memory ? ask(true) : std::vector<Provider>{};
  std::erase_if(found, [](const Provider& provider) {
    return carrier_of(provider) != Carrier::kRdma;
  });  // they would copy
  std::ranges::move(ask(false), std::back_inserter(found));

  // Of equals, a provider that needs no other on top of it is the faster.
  std::multimap<std::tuple<Carrier, bool, bool>, Provider> ranked;
  for (const Provider& provider : found) {
    ranked.emplace(std::tuple{carrier_of(provider), !is_at(provider, request.nic), is_layered(provider)},
                   provider);
  }
  std::vector<Provider> usable;
  std::set<std::string> refused;
  for (const auto& [merit, provider] : ranked) {
    if (const std::string_view reason = objection(provider, request); !reason.empty()) {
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
