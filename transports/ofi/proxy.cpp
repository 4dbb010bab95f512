#include "ofi/proxy.hpp"

#include <algorithm>

#include "ofi/proxy_client.hpp"

namespace tutti::ofi {

Proxy::Proxy(const Request& request, const Callbacks& callbacks)
    : machine_(request.machine),
      rank_(request.session.rank()),
      callbacks_(callbacks),
      description_(request.provider.text()),
      staging_(std::make_unique<NetStaging>(machine_, rank_, request.affinity.numa_node)) {
  if (request.provider.supports_hmem() && backend::coherent_memory_problem().empty())
    staging_->add_device_memory(request.stream);

  const std::uint32_t count = machine_.proxy_threads;
  for (std::uint32_t index = 0; index < count; ++index) {
    Callbacks thread_callbacks = callbacks;
    // Only thread 0 reports connections: its peers include those of every other thread.
    if (index != 0) thread_callbacks.connected = [](std::size_t) {};
    ProxyThread::Reference reference = ProxyThread::get_or_create(
        {request.provider, request.session.ranks(), request.index_on_device, index, request.affinity.cpus,
         machine_.interconnect == Interconnect::kCpuMemory});
    ProxyClient& client = *clients_.emplace_back(
        std::make_unique<ProxyClient>(std::move(reference), rank_, *staging_, request.host_timeout));
    client.start(machine_, {index, count}, request.session.all_gather(client.connect_info()),
                 thread_callbacks);
  }
  if (count > 1) description_ += fmt::format(" with {} threads", count);
  if (!staging_->device().empty()) description_ += ", straight from the device";
}

/// Peers that are running answer at once. Waiting for them lets this thread free the staging, and close the
/// endpoints without a write in flight.
Proxy::~Proxy() {
  constexpr std::chrono::milliseconds kCloseTimeout{200};
  const ProxyClient::CloseLimits limits{Clock::now() + kCloseTimeout, [] { return false; }, {}};
  for (const auto& client : clients_) client->start_close();
  for (const auto& client : clients_) client->wait_until_closed(limits);
}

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
  for (const auto& client : std::span(clients_).first(std::min<std::size_t>(blocks, clients_.size())))
    client->wake_up();
}

void Proxy::finish_sends_and_close(const std::function<bool(int)>& has_left,
                                   std::optional<std::chrono::duration<double>> timeout) {
  const ProxyClient::CloseLimits limits{
      timeout ? Clock::now() + std::chrono::ceil<Clock::duration>(*timeout) : Clock::time_point::max(),
      callbacks_.is_aborted, has_left};
  bool in_time = true;
  for (const auto& client : clients_) {
    in_time = client->flush(limits) && in_time;
    client->start_close();
  }
  for (const auto& client : clients_) in_time = client->wait_until_closed(limits) && in_time;
  if (!in_time)
    callbacks_.fail({ncclTimeout, "a peer has not confirmed this rank's last sends within TUTTI_TIMEOUT"});
}

ProxyHooks& Proxy::proxy_hooks() const { return *clients_.front(); }

}  // namespace tutti::ofi
