#include "ofi/connections.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "support/log.hpp"

namespace tutti::ofi {
namespace {

using Type = ProxyRequest::Type;
using Handshake = ProxyRequest::Handshake;

/// A peer may exit without closing once it has done its part of a call, and a credit to it then fails. The
/// watchdog gives the call a second to finish and then has the better message.
constexpr std::chrono::milliseconds kErrorDeferral{2500};

/// Between two checks that a peer is running. It may have been stopped until a moment ago.
constexpr std::chrono::seconds kRecheckDelay{3};

}  // namespace

Connections::Connections(Endpoints& endpoints, PostQueue& post_queue, NetStaging& staging, Options options)
    : endpoints_(endpoints),
      post_queue_(post_queue),
      options_(options),
      host_registration_(endpoints.register_staging(staging.host())),
      completion_handler_(std::bind_front(&Connections::on_completion, this)) {
  try {
    if (!staging.device().empty())
      device_registration_ =
          endpoints.register_staging(staging.device(), backend::hmem_interface(), backend::current_device());
  } catch (const Error& error) {
    staging.drop_device_memory();
    write_log(LogLevel::kWarn, LogSubsystem::kInit,
              fmt::format("rank {} stages the fabric's traffic through host memory: {}", options.rank,
                          error.what()));
  }
  memory_ = staging.memory();
}

ConnectInfo Connections::connect_info() const {
  return {endpoints_.info(), options_.first_id, host().remote, data().remote,
          device_registration_.has_value()};
}

void Connections::start(std::vector<ConnectInfo> connect_infos, Handlers handlers) {
  connect_infos_ = std::move(connect_infos);
  handlers_ = std::move(handlers);
  for (const ConnectInfo& info : connect_infos_) endpoints_.accept_writes_from(info.endpoints);
}

Connections::Peer& Connections::peer(int rank) {
  const auto [entry, is_new] = peers_.try_emplace(rank);
  if (is_new && handlers_) handlers_->callbacks.connected(peers_.size());
  return entry->second;
}

// ---- Sending ----

void Connections::send(ProxyRequest request, RmaOp op) {
  const PendingRma pending{op, request};
  if (!closing_since_) {
    Peer& remote = peer(request.peer);
    if (!remote.closed && !remote.unreachable) {
      if (remote.connected) return post(remote, pending);
      remote.awaiting_connect.push_back(pending);
      return connect(request.peer);
    }
  }
  drop(pending);
}

/// Data that cannot reach a peer fails the communicator at once, since a close would not wait for a
/// DeferredError.
void Connections::drop(const PendingRma& pending) {
  if (const auto found = peers_.find(pending.request.peer); found != peers_.end()) {
    const Peer& remote = found->second;
    if (remote.deferred_error && !remote.closed && pending.request.is_payload())
      fail(remote.deferred_error->error);
  }
  if (handlers_) handlers_->completed(pending);
}

void Connections::send(ProxyRequest request) {
  RmaOp op = endpoints_.scratch_write(connect_info(request.peer).endpoints);
  op.mode = RmaOp::Mode::kWrite;
  send(request, op);
}

void Connections::read_own(ProxyRequest request, RmaOp op) {
  op.peer = endpoints_.address_of(endpoints_.info().name);
  ++peer(request.peer).in_flight;
  post_queue_.add({op, request, &completion_handler_});
}

void Connections::post(Peer& remote, PendingRma pending) {
  const ConnectInfo& info = connect_info(pending.request.peer);
  const bool secondary = pending.op.endpoint_id == EndpointId::kSecondary;
  std::optional<fi_addr_t>& address = remote.addresses.at(secondary ? 1 : 0);
  if (!address)
    address = endpoints_.address_of(secondary ? info.endpoints.secondary_name : info.endpoints.name);

  ProxyRequest from_here = pending.request;
  from_here.peer = info.first_id + options_.rank;
  pending.op.peer = *address;
  pending.op.cq_data = from_here.packed();
  pending.handler = &completion_handler_;
  remote.used_secondary = remote.used_secondary || secondary;
  ++remote.in_flight;
  post_queue_.add(pending);
}

// ---- The handshakes ----

void Connections::post_handshake(int rank, Handshake handshake, EndpointId endpoint_id) {
  RmaOp op = endpoints_.scratch_write(connect_info(rank).endpoints);
  op.endpoint_id = endpoint_id;
  // To complete a delivered write, shm reads the target's queue, which a rank in this process may have
  // unmapped.
  if (endpoints_.provider().is_shm()) op.mode = RmaOp::Mode::kWrite;
  post(peer(rank), {op, ProxyRequest::of(handshake, rank)});
}

void Connections::connect(int rank) {
  if (!std::exchange(peer(rank).sent_connect, true)) post_handshake(rank, Handshake::kConnect);
}

bool Connections::has_data_awaiting_connect(const std::function<bool(int)>& has_left) const {
  return std::ranges::any_of(peers_, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.awaiting_connect, &ProxyRequest::is_payload,
                               &PendingRma::request) &&
           !(has_left && has_left(entry.first));
  });
}

void Connections::start_close() {
  if (!closing_since_) closing_since_ = Clock::now();
  try {
    for (const int rank : std::views::keys(peers_)) continue_close(rank);
  } catch (const Error& error) {  // destructors call this
    fail(error);
  }
}

void Connections::continue_close(int rank) {
  Peer& remote = peer(rank);
  if (!closing_since_ && !remote.closed && !remote.unreachable) return;
  for (const PendingRma& pending : std::exchange(remote.awaiting_connect, {})) drop(pending);
  if (remote.sent_close || remote.in_flight != 0 || !(closing_since_ || remote.closed)) return;
  if (remote.used_secondary && !remote.unreachable) {
    post_handshake(rank, Handshake::kDrainSecondary, EndpointId::kSecondary);
    remote.used_secondary = false;
    return;
  }
  remote.sent_close = true;
  post_handshake(rank, Handshake::kClose);
}

bool Connections::is_closed(int rank) const {
  const auto found = peers_.find(rank);
  if (found == peers_.end()) return true;
  const Peer& remote = found->second;
  return remote.sent_close && remote.in_flight == 0 && (remote.closed || remote.unreachable);
}

bool Connections::is_closed(const std::function<bool(int)>& has_left) const {
  return std::ranges::all_of(std::views::keys(peers_),
                             [&](int rank) { return is_closed(rank) || (has_left && has_left(rank)); });
}

bool Connections::is_closed_cleanly() const {
  return is_closed() && std::ranges::all_of(std::views::values(peers_), &Peer::closed);
}

bool Connections::has_close_timed_out(Clock::time_point now) const {
  return closing_since_ && now - *closing_since_ > options_.host_timeout;
}

// ---- Receiving ----

void Connections::on_arrival(ProxyRequest request) {
  if (request.peer >= std::ssize(connect_infos_)) return;
  if (request.type != Type::kHandshake) {
    if (handlers_) handlers_->arrived(request);
    return;
  }
  Peer& remote = peer(request.peer);
  remote.closed = remote.closed || request.handshake() == Handshake::kClose;
  if (request.handshake() == Handshake::kConnect && !closing_since_ && !remote.closed) {
    remote.connected = true;
    connect(request.peer);
    for (const PendingRma& pending : std::exchange(remote.awaiting_connect, {})) post(remote, pending);
  }
  continue_close(request.peer);
}

void Connections::on_completion(const PendingRma& pending, const std::string& error) {
  const ProxyRequest request = pending.request;
  Peer& remote = peer(request.peer);
  --remote.in_flight;
  remote.deadline.reset();
  if (!error.empty())
    mark_unreachable(request.peer, error, request.is_payload() ? Raise::kNow : Raise::kDeferred);
  // A read that has failed has flushed nothing.
  if (handlers_ && (error.empty() || pending.op.mode != RmaOp::Mode::kRead)) handlers_->completed(pending);
  continue_close(request.peer);
}

// ---- Failures ----

void Connections::fail(const Error& error) const {
  if (handlers_) handlers_->callbacks.fail(error);
}

void Connections::mark_unreachable(int rank, std::string_view reason, Raise when) {
  Peer& remote = peer(rank);
  const Error error(ncclRemoteError,
                    endpoints_.describe_failure(options_.rank, rank, connect_info(rank).endpoints, reason));
  if (!std::exchange(remote.unreachable, true)) {
    write_log(remote.closed ? LogLevel::kInfo : LogLevel::kWarn, LogSubsystem::kInit, error.what());
    remote.deferred_error = {error, Clock::now() + kErrorDeferral};
  }
  if (when == Raise::kNow) fail(error);
}

void Connections::check_timeouts(Clock::time_point now) {
  for (auto& [rank, remote] : peers_) {
    if (remote.deferred_error && !remote.closed && !closing_since_ && now > remote.deferred_error->deadline) {
      fail(remote.deferred_error->error);
      remote.deferred_error.reset();
    }
    if (remote.in_flight != 0 || (remote.sent_close && !is_closed(rank))) check_stuck_writes(rank, now);
  }
}

void Connections::check_stuck_writes(int rank, Clock::time_point now) {
  Peer& remote = peer(rank);
  if (!remote.deadline) {
    remote.deadline = now + options_.host_timeout;
    remote.answered_last_probe = false;
  }
  if (now < *remote.deadline || !handlers_) return;
  if (!remote.liveness_probe.valid())
    remote.liveness_probe = std::async(std::launch::async, handlers_->callbacks.is_running, rank);
  if (remote.liveness_probe.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;

  const bool is_running = remote.liveness_probe.get();
  if (is_running && remote.answered_last_probe) {
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(options_.host_timeout).count();
    mark_unreachable(rank, fmt::format("no write has completed for {} s (TUTTI_HOST_TIMEOUT)", seconds),
                     Raise::kNow);
  }
  remote.answered_last_probe = is_running;
  remote.deadline = now + kRecheckDelay;
}

}  // namespace tutti::ofi
