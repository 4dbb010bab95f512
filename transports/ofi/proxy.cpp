#include "ofi/proxy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "ofi/progress_thread.hpp"

namespace tutti::ofi {

Provider agree_on_provider(bootstrap::Session& session, const Wishes& wishes) {
  const std::vector<Provider> own = find_providers(wishes);
  using Names = std::array<std::array<char, 24>, 8>;
  Names names{};
  for (std::size_t i = 0; i < std::min(own.size(), names.size()); ++i) {
    own[i].name().copy(names.at(i).data(), names.at(i).size() - 1);
  }
  const std::vector<Names> all = session.all_gather(names);
  std::vector<std::string> objections;
  for (const auto& name : all[0]) {
    if (name[0] == '\0') break;
    const auto lacking =
        std::ranges::find_if(all, [&](const Names& some) { return std::ranges::count(some, name) == 0; });
    if (lacking == all.end()) return own.at(std::ranges::find(names, name) - names.begin());
    objections.push_back(fmt::format("rank {} lacks {}", lacking - all.begin(), name.data()));
  }
  fail(ncclSystemError, "the ranks have no libfabric provider in common: {}; give all the same FI_PROVIDER",
       fmt::join(objections, ", "));
}

Proxy::Proxy(const Request& request, const Callbacks& callbacks)
    : machine_(request.machine),
      rank_(request.session.rank()),
      arena_(std::make_unique<Arena>(machine_, rank_, request.vicinity.node)) {
  const Vicinity& vicinity = request.vicinity;
  const Provider& provider = request.provider;
  if (vicinity.nic_has_access && provider.reaches_devices() && backend::coherent_memory_problem().empty())
    arena_->add_device_memory(request.stream);

  const std::uint32_t count = machine_.proxy_threads;
  for (std::uint32_t index = 0; index < count; ++index) {
    Callbacks reports = callbacks;
    if (index != 0) reports.connected = [](std::size_t) {};  // the first talks to all that any does
    Driver& driver = *drivers_.emplace_back(
        std::make_unique<Driver>(machine_, rank_, provider, *arena_, Relay::Share{index, count}, reports));
    driver.start(request.session.all_gather(driver.advert()), vicinity.cpus,
                 machine_.medium == Medium::kCpuMemory);
  }
  description_ = fmt::format("{} on {}", provider.name(), provider.domain());
  if (count > 1) description_ += fmt::format(" with {} threads", count);
  if (!arena_->device().empty()) description_ += ", straight from the device";
}

Proxy::~Proxy() = default;

void Proxy::lay_pipes(std::span<PipeEnd> ends) const {
  const Placement& placement = machine_.placement;
  for (int index = 0; index < std::ssize(ends); ++index) {
    const int peer = index % placement.ranks();
    if (placement.home(peer) == placement.home(rank_)) continue;
    ends[index] = arena_->end(static_cast<Traffic>(index / placement.ranks()), peer);
  }
}

std::vector<Mailbox> Proxy::mailboxes() const { return arena_->mailboxes(); }

std::size_t Proxy::arena_bytes() const { return arena_->host().size() + arena_->device().size(); }

void Proxy::rouse(std::uint32_t blocks) {
  if (machine_.medium == Medium::kCpuMemory) return;  // its kernels do the work themselves
  for (const auto& driver : std::span(drivers_).first(std::min<std::size_t>(blocks, drivers_.size())))
    driver->rouse();
}

void Proxy::deliver() {
  for (const auto& driver : drivers_) driver->deliver();
}

Courier& Proxy::courier() const { return *drivers_.front(); }

}  // namespace tutti::ofi
