#include "ofi/proxy_client.hpp"

#include <algorithm>

namespace tutti::ofi {
namespace {

/// How long a kernel that has ended goes on sending, before it leaves that to the thread.
constexpr std::chrono::milliseconds kFinishTime{1};
constexpr std::chrono::seconds kReleaseTimeout{2};  ///< for release_user_buffers()

}  // namespace

ProxyClient::ProxyClient(ProxyThread::Reference reference, int rank, NetStaging& staging,
                         Clock::duration host_timeout)
    : thread_(std::move(reference.thread)), rank_(rank), staging_(staging) {
  const auto lock = thread_->lock();
  member_ = &thread_->add(staging,
                          {rank, reference.first_id, host_timeout});  // NOLINT(*-prefer-member-initializer)
}

ProxyClient::~ProxyClient() {
  const auto lock = thread_->lock();
  relay_.reset();
  thread_->remove(*member_);
}

void ProxyClient::start(const MachineModel& machine, Relay::ChannelSubset subset,
                        std::vector<ConnectInfo> connect_infos, const Callbacks& callbacks) {
  const auto lock = thread_->lock();
  if (const std::optional<Error>& failure = thread_->failure()) throw Error(*failure);
  relay_ = std::make_unique<Relay>(machine, rank_, staging_, *member_->connections, subset);
  member_->connections->start(std::move(connect_infos),
                              {callbacks, std::bind_front(&Relay::on_arrival, relay_.get()),
                               std::bind_front(&Relay::on_completion, relay_.get())});
  member_->relay = relay_.get();
}

// ---- For kernels on a CPU ----

void ProxyClient::progress() {
  const auto lock = thread_->lock();
  thread_->progress_for(*member_);
}

bool ProxyClient::send_user_buffer(std::byte* outbox, const std::byte* data, bool is_result) {
  const auto lock = thread_->lock();
  return member_->relay != nullptr && relay_->user_buffer_io().send_user_buffer(outbox, data, is_result);
}

bool ProxyClient::is_sending_user_buffer() {
  const auto lock = thread_->lock();
  return relay_->user_buffer_io().is_sending_user_buffer();
}

void ProxyClient::expose_output(std::span<std::byte> output) {
  const auto lock = thread_->lock();
  relay_->user_buffer_io().expose_output(output);
}

bool ProxyClient::arrived_in_output(const std::byte* inbox) {
  const auto lock = thread_->lock();
  return relay_->user_buffer_io().arrived_in_output(inbox);
}

void ProxyClient::finish() {
  auto lock = thread_->lock();
  if (member_->relay == nullptr) return;
  if (relay_->user_buffer_io().holds_user_buffers()) return release_user_buffers(lock);
  if (!relay_->has_pending_sends()) return;
  thread_->post_requests_of(*member_);
  thread_->progress_until(lock, Clock::now() + kFinishTime, [this] { return !relay_->has_pending_sends(); });
}

/// The kernel has failed, and the caller may reuse its buffers, so the fabric must not touch them again. A
/// write that has begun cannot be cancelled: it must end, or else the endpoints must never be polled again.
void ProxyClient::release_user_buffers(std::unique_lock<std::mutex>& lock) {
  Connections& connections = *member_->connections;
  const std::set<int>& peers = relay_->user_buffer_io().peers();
  const auto open_peer = [&] {
    return std::ranges::find_if(peers, [&](int peer) { return !connections.is_closed(peer); });
  };
  member_->relay = nullptr;
  connections.start_close();
  if (thread_->progress_until(lock, Clock::now() + kReleaseTimeout,
                              [&] { return open_peer() == peers.end(); })) {
    thread_->drain();  // what a dead peer has left in a socket
  } else if (!thread_->failure()) {
    thread_->stop({ncclRemoteError,
                   "the fabric has stopped: a call failed in the middle of a write to or from a "
                   "peer that does not answer"});
  }
  relay_->user_buffer_io().expose_output({});
}

// ---- Closing ----

bool ProxyClient::flush(const CloseLimits& limits) {
  auto lock = thread_->lock();
  const auto done = [&] {
    return member_->relay == nullptr || limits.is_aborted() ||
           (!relay_->has_unread_requests() &&
            !member_->connections->has_data_awaiting_connect(limits.has_left));
  };
  return thread_->progress_until(lock, limits.deadline, done) || thread_->failure();
}

void ProxyClient::start_close() {
  const auto lock = thread_->lock();
  member_->relay = nullptr;
  member_->connections->start_close();
}

bool ProxyClient::wait_until_closed(const CloseLimits& limits) {
  auto lock = thread_->lock();
  const auto done = [&] { return limits.is_aborted() || member_->connections->is_closed(limits.has_left); };
  return thread_->progress_until(lock, limits.deadline, done) || thread_->failure();
}

}  // namespace tutti::ofi
