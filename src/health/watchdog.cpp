#include "health/watchdog.hpp"

#include <cstdlib>
#include <cstring>

#include "bootstrap/session.hpp"
#include "support/atomics.hpp"

namespace tutti {
namespace {

using bootstrap::GossipMessage;

constexpr std::chrono::milliseconds kTick = bootstrap::Listener::kTick;
constexpr std::chrono::milliseconds kStallThreshold{kStallMilliseconds};
/// A stall is over when the kernel has not reported it for this long.
constexpr std::chrono::milliseconds kStallExpiry{350};

constexpr std::string_view kAborted = "has aborted its communicator";

}  // namespace

Watchdog::Watchdog(const PeerTable& peer_table, bootstrap::Listener& listener, bootstrap::Gossip& gossip,
                   FlightRecorder& flight_recorder, KernelStatus& status, const Settings& settings,
                   std::string label)
    : peer_table_(peer_table),
      listener_(listener),
      gossip_(gossip),
      flight_recorder_(flight_recorder),
      status_(status),
      settings_(settings),
      label_(std::move(label)) {
  if (peer_table.size() == 1) return;
  gossip.connect_to_neighbours([&](int rank) -> const auto& { return peer_table.info(rank).listener; });
  listener.set_observer(this);
}

Watchdog::~Watchdog() {
  listener_.set_observer(nullptr);
  try {
    leave("has destroyed its communicator");
  } catch (const std::exception&) {
    return;  // the peers will treat this rank as dead
  }
}

std::optional<Error> Watchdog::stored_failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

std::optional<Error> Watchdog::diagnose_failure() {
  if (auto error = stored_failure()) return error;
  const std::scoped_lock lock(diagnosis_mutex_);
  if (auto error = stored_failure()) return error;
  if (static_cast<Fault>(load_acquire(status_.fault)) == Fault::kTimeout)
    flight_recorder_.set_awaited(static_cast<int>(status_.fault_peer));  // other ranks that time out will ask
  if (const auto fault = diagnose(status_, peer_table_, settings_)) fail_with(*fault);
  return stored_failure();
}

void Watchdog::stop(const Error& error, const std::optional<GossipMessage>& message) {
  const std::scoped_lock lock(mutex_);
  if (failure_) return;
  if (message) gossip_.send(*message);  // send first: a thread that sees failure_ may end the process
  failure_ = error;
  std::atomic_ref(status_.abort).store(1);
}

void Watchdog::fail_with(const Error& error) {
  if (error.code() != ncclInvalidUsage && error.code() != ncclTimeout) return fail_as_remote_error(error);
  stop(error, GossipMessage{GossipMessage::Kind::kFailure, peer_table_.rank(),
                            fmt::format("failed: {}", error.what()), error.code()});
}

void Watchdog::fail_as_remote_error(const Error& error) {
  stop(error, GossipMessage{GossipMessage::Kind::kFailure, peer_table_.rank(),
                            fmt::format("failed: {}", error.what())});
}

void Watchdog::abort() {
  // If no launch has failed yet, later failures come from this abort and need no message.
  if (load_acquire(status_.kernel_failed) == 0) skips_printing_ = true;
  collected_ = true;
  // A mismatch that a kernel has reported is a more useful error than the abort.
  if (static_cast<Fault>(load_acquire(status_.fault)) > Fault::kTimeout) diagnose_failure();
  stop(Error(ncclInvalidUsage, "aborted by ncclCommAbort"));
  gossip_.send({GossipMessage::Kind::kRankLost, peer_table_.rank(), std::string(kAborted)});
}

void Watchdog::revoke() {
  if (load_acquire(status_.kernel_failed) == 0) skips_printing_ = true;
  collected_ = true;
  stop(Error(ncclInvalidUsage, "revoked"));
  gossip_.send({GossipMessage::Kind::kDeparture, peer_table_.rank(), "has revoked its communicator"});
}

bool Watchdog::has_uncollected_failure() {
  const std::optional<Error> error = failure();
  return error && !collected_ &&
         (load_acquire(status_.kernel_failed) != 0 || error->code() == ncclInvalidUsage);
}

void Watchdog::print_failure(const Error& error) {
  if (load_acquire(status_.kernel_failed) != 0 && !skips_printing_.exchange(true))
    write_to_stderr(
        fmt::format("{}: a call has failed, and its output is no result: {}", label_, error.what()));
}

void Watchdog::leave(const std::string& how) {
  if (const auto error = diagnose_failure()) print_failure(*error);
  publish_call_history();
  gossip_.send({GossipMessage::Kind::kDeparture, peer_table_.rank(), how});
  gossip_.send({GossipMessage::Kind::kClose, peer_table_.rank()});
}

bool Watchdog::has_left(int rank) {
  const std::vector<GossipMessage> losses = gossip_.lost_ranks();
  const std::scoped_lock lock(mutex_);
  if (departed_.contains(rank) || std::ranges::count(losses, rank, &GossipMessage::rank) != 0) return true;
  rank_to_monitor_ = std::min(rank_to_monitor_.value_or(rank), rank);
  return false;
}

void Watchdog::reset_call_numbers() {
  const std::scoped_lock lock(mutex_);
  status_.call_history = {};
  own_update_ = {.epoch = own_update_.epoch + 1};
}

void Watchdog::publish_call_history() {
  const std::scoped_lock lock(mutex_);
  const CallHistory call_history = read_call_history(status_);
  if (std::memcmp(&call_history, &own_update_.call_history, sizeof call_history) != 0) {
    own_update_.call_history = call_history;
    comparison_due_ = true;
    gossip_.send({GossipMessage::Kind::kCallHistory,
                  peer_table_.rank(),
                  {reinterpret_cast<const char*>(&own_update_), sizeof own_update_}});
  }
}

void Watchdog::on_gossip() {
  for (const GossipMessage& message : gossip_.receive()) handle_message(message);
}

void Watchdog::on_tick() {
  if (const auto error = stored_failure()) {
    if (!skips_printing_ && load_acquire(status_.kernel_failed) != 0 && worker_.is_idle())
      in_background([this, error = *error] { print_failure(error); });
    end_process_if_replays_keep_failing(*error);
    tell_kernel_if_peer_is_dead();
  } else if (load_acquire(status_.fault) != 0) {
    if (worker_.is_idle()) in_background([this] { diagnose_failure(); });
  } else {
    if (const auto losses = gossip_.lost_ranks(); !losses.empty()) stop(losses.front().as_error());
    check_call_histories();
    check_stall();
  }
  std::unique_lock lock(mutex_);
  const std::optional<int> rank = std::exchange(rank_to_monitor_, std::nullopt);
  lock.unlock();
  if (rank) monitor_peer(*rank);
}

/// Sends no gossip, because memory may have run out.
void Watchdog::on_error(const Error& error) noexcept { stop(error); }

void Watchdog::in_background(std::function<void()> task) {
  worker_.post([this, task = std::move(task)] {
    try {
      task();
    } catch (...) {
      on_error(Error::current());
    }
  });
}

void Watchdog::handle_message(const GossipMessage& message) {
  if (message.kind == GossipMessage::Kind::kFailure) {
    if (load_acquire(status_.fault) == 0) return stop(message.as_error());
    in_background([this, error = message.as_error()] {
      diagnose_failure();  // a fault on this rank takes precedence
      stop(error);
    });
  } else if (message.kind == GossipMessage::Kind::kDeparture) {
    const std::scoped_lock lock(mutex_);
    departed_.try_emplace(message.rank, message.body, Clock::now());
  } else if (message.body.size() == sizeof(CallHistoryUpdate)) {
    const std::scoped_lock lock(mutex_);
    comparison_due_ = true;
    std::memcpy(static_cast<void*>(&peer_updates_[message.rank]), message.body.data(),
                sizeof(CallHistoryUpdate));
  }
}

void Watchdog::end_process_if_replays_keep_failing(const Error& error) {
  if (std::atomic_ref(status_.replayed_kernel_failed).exchange(0) == 0 || collected_ ||
      !settings_.failed_replay_time)
    return;
  if (!first_failed_replay_) first_failed_replay_ = Clock::now();
  if (Clock::now() - *first_failed_replay_ < *settings_.failed_replay_time) return;
  write_to_stderr(
      fmt::format("{}: ending the process. For {} s (TUTTI_FAILED_REPLAY_TIME) it has replayed graphs whose "
                  "calls fail, without calling ncclCommGetAsyncError: {}",
                  label_, settings_.failed_replay_time->count(), error.what()));
  std::abort();
}

void Watchdog::tell_kernel_if_peer_is_dead() {
  const std::uint64_t peer_plus_one = std::atomic_ref(status_.zero_copy_peer).exchange(0);
  if (peer_plus_one == 0) return;
  const auto peer = static_cast<int>(peer_plus_one - 1);
  const auto is_peer_death = [peer](const GossipMessage& loss) {
    return loss.rank == peer && loss.body != kAborted;
  };
  const auto declare_dead = [this, peer_plus_one] {
    std::atomic_ref(status_.dead_peer).store(peer_plus_one);
  };
  if (std::ranges::any_of(gossip_.lost_ranks(), is_peer_death)) return declare_dead();
  if (!worker_.is_idle()) return;
  in_background([this, peer, declare_dead] {
    if (bootstrap::has_closed(peer_table_.info(peer).listener, kTick)) declare_dead();
  });
}

void Watchdog::check_call_histories() {
  publish_call_history();
  std::unique_lock lock(mutex_);
  if (!std::exchange(comparison_due_, false)) return;
  const CallHistoryUpdate own = own_update_;
  lock.unlock();
  for (const auto& [peer, update] : peer_updates_) {
    if (update.epoch != own.epoch) continue;
    if (const auto mismatch =
            compare_call_histories(own.call_history, peer_table_.rank(), update.call_history, peer))
      fail_with(*mismatch);
  }
}

void Watchdog::monitor_peer(int peer) {
  if (gossip_.needs_connection_to(peer) && worker_.is_idle())
    in_background([this, peer] { gossip_.monitor(peer, peer_table_.info(peer).listener); });
}

void Watchdog::check_stall() {
  const Clock::time_point now = Clock::now();
  const std::uint64_t awaited = std::atomic_ref(status_.awaited_rank_plus_1).exchange(0);
  const std::uint64_t call = std::atomic_ref(status_.stalled_call).exchange(0);
  if (awaited == 0) {
    if (stall_ && now - stall_->last_reported > kStallExpiry) stall_.reset();
    if (!stall_) flight_recorder_.set_awaited(-1);
    return;
  }
  const Wait wait{.peer = static_cast<int>(awaited - 1),
                  .calls = call != 0 ? std::optional(call - 1) : std::nullopt,
                  .signature = load_acquire(status_.stalled_signature)};
  // Threads that wait for different ranks overwrite each other's `awaited`, so a new peer is not a new stall.
  if (!stall_ || (wait.calls && stall_->wait.calls && wait.calls != stall_->wait.calls))
    stall_ = Stall{.since = now - kStallThreshold};
  Stall& stall = *stall_;  // NOLINT(bugprone-unchecked-optional-access): set just above
  stall.wait = wait;
  flight_recorder_.set_awaited(wait.peer);
  handle_stall(stall);
  stall.last_reported = now;
}

void Watchdog::handle_stall(Stall& stall) {
  if (gossip_.knows_of_loss()) return;  // the loss will give a better error
  const int peer = stall.wait.peer;
  const auto departure = departed_.find(peer);
  if (departure == departed_.end()) {
    monitor_peer(peer);
  } else if (const auto& [how, when] = departure->second; stall.last_reported > when + kTick) {
    // Anything that the peer sent before it left would have ended the wait by now.
    fail_with({ncclRemoteError, fmt::format("rank {} {}, but rank {} is waiting {}", peer, how,
                                            peer_table_.rank(), stall.wait.text())});
  }
  if (!stall.warned && settings_.warning_time && Clock::now() - stall.since >= *settings_.warning_time) {
    stall.warned = true;
    in_background([this, wait = stall.wait, seconds = settings_.warning_time->count()] {
      warn_once(fmt::format("{}: has waited {} s {}; {}. Still waiting.", label_, seconds, wait.text(),
                            describe_straggler(peer_table_, wait.peer)));
    });
  }
}

}  // namespace tutti
