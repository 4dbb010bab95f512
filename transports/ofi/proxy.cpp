#include "ofi/proxy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "ofi/proxy_thread.hpp"

namespace tutti::ofi {

Provider agree_on_provider(bootstrap::Session& session, const ProviderRequest& request) {
  const std::vector<Provider> own = find_providers(request);
  using Names = std::array<std::array<char, 24>, 8>;
  Names names{};
  for (std::size_t i = 0; i < std::min(own.size(), names.size()); ++i) {
    own[i].name().copy(names.at(i).data(), names.at(i).size() - 1);
  }
  const std::vector<Names> all = session.all_gather(names);
  std::vector<std::string> reasons;
  for (const auto& name : all[0]) {
    if (name[0] == '\0') break;
    const auto lacking =
        std::ranges::find_if(all, [&](const Names& some) { return std::ranges::count(some, name) == 0; });
    if (lacking == all.end()) return own.at(std::ranges::find(names, name) - names.begin());
    reasons.push_back(fmt::format("rank {} lacks {}", lacking - all.begin(), name.data()));
  }
  fail(ncclSystemError, "the ranks have no libfabric provider in common: {}; give all the same FI_PROVIDER",
       fmt::join(reasons, ", "));
}

Proxy::Proxy(const Request& request, const Callbacks& callbacks)
    : machine_(request.machine),
      rank_(request.session.rank()),
      staging_(std::make_unique<NetStaging>(machine_, rank_, request.affinity.numa_node)) {
  const DeviceAffinity& affinity = request.affinity;
  const Provider& provider = request.provider;
  if (affinity.nic_has_access && provider.supports_hmem() && backend::coherent_memory_problem().empty())
    staging_->add_device_memory(request.stream);

  const std::uint32_t count = machine_.proxy_threads;
  for (std::uint32_t index = 0; index < count; ++index) {
    Callbacks thread_callbacks = callbacks;
    // Only thread 0 reports connections: its peers include those of every other thread.
    if (index != 0) thread_callbacks.connected = [](std::size_t) {};
    ProxyThread& thread = *threads_.emplace_back(std::make_unique<ProxyThread>(
        machine_, rank_, provider, *staging_, Relay::ChannelSlice{index, count}, thread_callbacks));
    thread.start(request.session.all_gather(thread.connect_info()), affinity.cpus,
                 machine_.interconnect == Interconnect::kCpuMemory);
  }
  description_ = fmt::format("{} on {}", provider.name(), provider.domain());
  if (count > 1) description_ += fmt::format(" with {} threads", count);
  if (!staging_->device().empty()) description_ += ", straight from the device";
}

Proxy::~Proxy() = default;

void Proxy::fill_fifo_ends(std::span<FifoEnd> fifo_ends) const {
  const Placement& placement = machine_.placement;
  for (int index = 0; index < std::ssize(fifo_ends); ++index) {
    const int peer = index % placement.ranks();
    if (placement.host_of(peer) == placement.host_of(rank_)) continue;
    fifo_ends[index] = staging_->end(static_cast<Traffic>(index / placement.ranks()), peer);
  }
}

std::vector<ProxyFifo> Proxy::proxy_fifos() const { return staging_->proxy_fifos(); }

std::size_t Proxy::staging_bytes() const { return staging_->host().size() + staging_->device().size(); }

void Proxy::wake_up(std::uint32_t blocks) {
  if (machine_.interconnect == Interconnect::kCpuMemory) return;  // CPU kernels drive the relay themselves
  for (const auto& thread : std::span(threads_).first(std::min<std::size_t>(blocks, threads_.size())))
    thread->wake_up();
}

void Proxy::finish_sends_and_close() {
  for (const auto& thread : threads_) thread->finish_sends_and_close();
}

ProxyHooks& Proxy::proxy_hooks() const { return *threads_.front(); }

}  // namespace tutti::ofi
