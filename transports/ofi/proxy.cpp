#include "ofi/proxy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <condition_variable>

#include "ofi/relay.hpp"
#include "support/affinity.hpp"

namespace tutti::ofi {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLongestNap{4};
constexpr milliseconds kAwake{1};  ///< after the last sign of life
constexpr milliseconds kLeaveTime{2000};

/// The best of rank 0's providers that all ranks have.
Provider agree_on_provider(bootstrap::Session& session, const std::vector<Provider>& own) {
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

}  // namespace

Proxy::Proxy(const Request& request, Callbacks callbacks)
    : machine_(request.machine), rank_(request.session.rank()), callbacks_(std::move(callbacks)) {
  const Vicinity& vicinity = request.vicinity;
  const Provider provider = agree_on_provider(
      request.session,
      find_providers({request.address, vicinity.nic, request.rdma, vicinity.nic_has_access}));
  relay_ = std::make_unique<Relay>(machine_, rank_, provider, vicinity.node,
                                   vicinity.nic_has_access && provider.reaches_devices(), request.stream);
  relay_->introduce(request.session.all_gather(relay_->advert()));
  description_ = fmt::format("{} on {}{}", provider.name(), provider.domain(),
                             relay_->advert().data_apart ? ", straight from the device" : "");
  thread_ = std::jthread([this, cpus = vicinity.cpus](const std::stop_token& stop) {
    bind_thread(cpus);
    serve(stop, machine_.medium == Medium::kCpuMemory);
  });
}

Proxy::~Proxy() {
  thread_ = {};
  if (failed_ || callbacks_.is_abandoned()) return;
  try {
    relay_->take_leave();
    relay_->step();
    for (auto last = Clock::now(); !relay_->has_left() && Clock::now() - last < kLeaveTime;
         std::this_thread::yield()) {
      if (relay_->step()) last = Clock::now();
    }
  } catch (...) {
    return;  // the peer has left, and wants nothing more
  }
}

void Proxy::lay_pipes(std::span<PipeEnd> ends) const {
  const Placement& placement = machine_.placement;
  for (int index = 0; index < std::ssize(ends); ++index) {
    const int peer = index % placement.ranks();
    if (placement.home(peer) == placement.home(rank_)) continue;
    ends[index] = relay_->arena().end(static_cast<Traffic>(index / placement.ranks()), peer);
  }
}

Mailbox Proxy::mailbox() const { return relay_->arena().mailbox(); }

/// The first failure is reported, and nothing is attempted after it. Expects the lock to be held.
template <class Action>
bool Proxy::attempt(Action action) {
  try {
    return !failed_ && action();
  } catch (...) {
    failed_ = true;
    callbacks_.fail(Error::current());
    return false;
  }
}

bool Proxy::step_locked() {
  const bool worked = attempt([this] { return relay_->step(); });
  if (worked) callbacks_.connected(relay_->connections());
  return worked;
}

void Proxy::step() {
  kernel_stepped_.store(true, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  step_locked();
}

void Proxy::finish() {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point start = Clock::now();
  attempt([&] {
    while (relay_->has_cargo() && Clock::now() - start < kAwake) {
      if (!relay_->step()) std::this_thread::yield();
    }
    return true;
  });
}

/// A GPU cannot wake a thread, and a replayed graph tells the host nothing. So the thread naps, for an eighth
/// of the time that it has been idle: a call after a pause is late by at most that share of the pause.
void Proxy::serve(const std::stop_token& stop, bool assisted) {
  std::mutex bed;
  std::unique_lock asleep(bed);
  std::condition_variable_any alarm;
  Clock::time_point last = Clock::now();
  while (!stop.stop_requested()) {
    const bool needed = !kernel_stepped_.exchange(false, std::memory_order_relaxed);
    if (const std::unique_lock lock(mutex_, std::try_to_lock); needed && lock && step_locked()) {
      last = Clock::now();
      continue;
    }
    const Clock::duration idle = Clock::now() - last;
    if (!assisted && idle < kAwake) {
      std::this_thread::yield();
    } else {
      const Clock::duration nap = needed ? std::min<Clock::duration>(idle / 8, kLongestNap) : kLongestNap;
      alarm.wait_for(asleep, stop, nap, [] { return false; });
    }
  }
}

}  // namespace tutti::ofi
