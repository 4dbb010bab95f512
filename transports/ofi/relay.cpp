#include "ofi/relay.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

namespace tutti::ofi {
namespace {

using Type = ProxyRequest::Type;

/// How long a credit waits to be piggybacked on a piece before it is sent alone.
constexpr std::chrono::milliseconds kMaxCreditDelay{1};

/// From this size on, a piece may take the secondary endpoint.
constexpr std::uint32_t kLargePieceBytes = 64 * kKiB;

/// The acquire loads pair with a kernel's release before it posts a piece or a credit.
bool read_line(LlLine& from, std::uint64_t& payload, std::uint32_t flag) {
  const LlLine line{std::atomic_ref(from.low).load(std::memory_order_acquire),
                    std::atomic_ref(from.high).load(std::memory_order_acquire)};
  payload = line.payload();
  return line.has_flag(flag);
}

/// The release stores pair with a kernel's acquire after it waits for the flag.
void publish_line(LlLine& to, std::uint64_t payload, std::uint32_t flag) {
  const LlLine line = LlLine::of(payload, flag);
  std::atomic_ref(to.low).store(line.low, std::memory_order_release);
  std::atomic_ref(to.high).store(line.high, std::memory_order_release);
}

}  // namespace

Relay::Relay(const MachineModel& machine, int rank, const NetStaging& staging, Connections& connections,
             ChannelSubset subset)
    : machine_(machine),
      rank_(rank),
      staging_(staging),
      readers_(make_readers(staging.layout(), subset)),
      connections_(connections),
      user_buffer_io_(connections.endpoints(), staging.host()),
      host_region_(connections.host()) {}

std::vector<Relay::ProxyFifoReader> Relay::make_readers(const NetLayout& layout, ChannelSubset subset) {
  std::vector<ProxyFifoReader> readers;
  for (std::size_t channel = subset.index; channel < layout.proxy_fifos().size(); channel += subset.count)
    readers.push_back({layout.proxy_fifos()[channel]});
  return readers;
}

bool Relay::progress() {
  bool had_requests = false;
  for (ProxyFifoReader& reader : readers_) had_requests = consume_requests(reader) || had_requests;
  send_credits();
  send_answers();
  return had_requests;
}

bool Relay::has_unread_requests() const {
  for (const ProxyFifoReader& reader : readers_) {
    std::uint32_t flag = 0;
    std::uint64_t word = 0;
    ReadyFlag& entry = next_entry(reader, flag);
    if (read_line(entry.request, word, flag)) return true;
  }
  return false;
}

Relay::Peer& Relay::peer(int rank) {
  if (const auto known = peers_.find(rank); known != peers_.end()) return known->second;
  return peers_.emplace(rank, Peer{NetLayout(machine_, rank)}).first->second;
}

EndpointId Relay::endpoint_for(int rank, std::uint32_t bytes) const {
  const bool use_secondary = bytes >= kLargePieceBytes && rank < rank_ &&
                             connections_.endpoints().has_secondary_endpoint() &&
                             connections_.connect_info(rank).endpoints.secondary_name != EndpointName{};
  return use_secondary ? EndpointId::kSecondary : EndpointId::kMain;
}

Relay::NetFifo& Relay::net_fifo(ProxyRequest request) {
  const ProxyRequest key{Type::kCredit, request.peer, request.traffic, request.channel};
  if (const auto known = net_fifos_.find(key.packed()); known != net_fifos_.end()) return known->second;
  return net_fifos_[key.packed()] = {key, staging_.layout().fifo(request.traffic, request.peer)};
}

FifoControl& Relay::control(const NetFifo& state) const {
  return *reinterpret_cast<FifoControl*>(host_region_.base + state.fifo.control(state.request.channel));
}

// ---- From this rank's kernels to the fabric ----

ReadyFlag& Relay::next_entry(const ProxyFifoReader& reader, std::uint32_t& flag) const {
  flag = static_cast<std::uint32_t>(reader.taken / reader.fifo_layout.capacity + 1);
  return *reinterpret_cast<ReadyFlag*>(host_region_.base +
                                       reader.fifo_layout.entry(reader.taken % reader.fifo_layout.capacity));
}

bool Relay::consume_requests(ProxyFifoReader& reader) {
  std::uint64_t& taken = reader.taken;
  const std::uint64_t before = taken;
  for (; signals_in_flight_ < ProxyFifo::kMaxSignalsAndQueries; ++taken) {
    std::uint32_t flag = 0;
    ReadyFlag& entry = next_entry(reader, flag);
    std::uint64_t word = 0;
    PieceHeader piece_header;
    if (!read_line(entry.request, word, flag) || !read_line(entry.tag, piece_header.tag, flag) ||
        !read_line(entry.call, piece_header.call, flag) ||
        !read_line(entry.weight, piece_header.weight, flag)) {
      break;
    }
    const ProxyRequest request = ProxyRequest::unpack(static_cast<std::uint32_t>(word));
    if (request.type == Type::kPiece) {
      send_piece(request, static_cast<std::uint32_t>(word >> 32), piece_header);
    } else if (request.type == Type::kSignal) {
      ++signals_in_flight_;
      ++payloads_in_flight_;
      connections_.send(request);
    } else if (request.type == Type::kQuery) {
      peer(request.peer).awaited_call = piece_header.call;
      send_query(request.peer);
    } else {
      defer_credit(request);
    }
  }
  if (taken == before) return false;
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host_region_.base + reader.fifo_layout.taken))
      .store(taken, std::memory_order_release);
  return true;
}

void Relay::defer_credit(ProxyRequest request) {
  NetFifo& state = net_fifo(request);
  if (state.pending_credits == 0) state.pending_since = Clock::now();
  state.pending_credits |= 1U << request.slot;
  if (std::ranges::find(fifos_with_credits_, &state) == fifos_with_credits_.end())
    fifos_with_credits_.push_back(&state);
}

void Relay::send_piece(ProxyRequest request, std::uint32_t bytes, const PieceHeader& piece_header) {
  NetFifo& state = net_fifo(request);
  const Peer& receiver = peer(request.peer);
  const ConnectInfo& connect_info = connections_.connect_info(request.peer);
  const std::size_t from = state.fifo.outbox(request.channel, request.slot);
  const std::size_t to = receiver.layout.fifo(request.traffic, rank_).inbox(request.channel, request.slot);
  const bool is_split = bytes != 0 && (data_on_device() || connect_info.data_on_device);
  const int writes = is_split ? 2 : 1;
  state.slots.at(request.slot).releases_awaited = writes + 1;  // and the peer's credit

  if (is_split) {
    request.type = Type::kSplitPiece;
    send(request, {.local = connections_.data(),
                   .local_offset = from + kCacheLineBytes,
                   .remote = connect_info.data,
                   .remote_offset = to + kCacheLineBytes,
                   .bytes = bytes});
  }
  request.credits = std::exchange(state.pending_credits, 0);
  RmaOp op{.endpoint_id = endpoint_for(request.peer, bytes),
           .local = host_region_,
           .local_offset = from,
           .remote = connect_info.host,
           .remote_offset = to,
           .bytes = kCacheLineBytes + (is_split ? 0 : bytes)};
  WireHeader header{piece_header};
  user_buffer_io_.redirect(request.peer, host_region_.base + from + kCacheLineBytes, header, op);
  std::memcpy(host_region_.base + from, &header, sizeof header);
  send(request, op);
}

void Relay::send_credits() {
  if (fifos_with_credits_.empty()) return;
  const Clock::time_point now = Clock::now();
  std::erase_if(fifos_with_credits_, [&](NetFifo* state) {
    if (state->pending_credits == 0) return true;
    if (std::cmp_less(std::popcount(state->pending_credits), kNetFifoDepth / 2) &&
        now - state->pending_since < kMaxCreditDelay)
      return false;
    ProxyRequest request = state->request;
    request.credits = std::exchange(state->pending_credits, 0);
    connections_.send(request);
    return true;
  });
}

void Relay::send_query(int rank) {
  Peer& remote_peer = peer(rank);
  FifoControl& fifo_control = control(net_fifo({.peer = rank}));
  if (remote_peer.queried || fifo_control.arrived >= remote_peer.awaited_call) return;
  remote_peer.queried = true;
  fifo_control.query_out = remote_peer.awaited_call;
  send_word({Type::kQuery, rank}, offsetof(FifoControl, query_out), offsetof(FifoControl, query_in));
}

void Relay::send_answers() {
  std::erase_if(querying_ranks_, [this](int rank) {
    FifoControl& fifo_control = control(net_fifo({.peer = rank}));
    fifo_control.answer_out =
        std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host_region_.base + NetLayout::kArrived));
    if (fifo_control.answer_out < fifo_control.query_in) return false;
    send_word({Type::kAnswer, rank}, offsetof(FifoControl, answer_out), offsetof(FifoControl, answer_in));
    return true;
  });
}

void Relay::send_word(ProxyRequest request, std::size_t from, std::size_t to) {
  send(request, {.local = host_region_,
                 .local_offset = net_fifo(request).fifo.control(0) + from,
                 .remote = connections_.connect_info(request.peer).host,
                 .remote_offset = peer(request.peer).layout.fifo(Traffic::kMessages, rank_).control(0) + to,
                 .bytes = sizeof(std::uint64_t)});
}

void Relay::send(ProxyRequest request, const RmaOp& op) {
  payloads_in_flight_ += request.is_payload() ? 1 : 0;
  connections_.send(request, op);
}

// ---- From the fabric to this rank's kernels ----

void Relay::on_arrival(ProxyRequest request) {
  const Placement& placement = machine_.placement;
  if (placement.host_of(request.peer) == placement.host_of(rank_)) return;
  NetFifo& state = net_fifo(request);
  if (request.channel >= state.fifo.channels) return;

  for (std::uint32_t slot = 0; slot < kNetFifoDepth; ++slot) {
    if ((request.credits >> slot & 1) != 0) release_slot(state, slot);
  }
  switch (request.type) {
    case Type::kPiece:
      return set_ready_flag(request);
    case Type::kSplitPiece:
      if (++state.slots.at(request.slot).split_writes % 2 != 0) return;
      return data_on_device() ? flush_to_device(request) : set_ready_flag(request);
    case Type::kSignal:
      std::atomic_ref(control(state).signals).fetch_add(1, std::memory_order_release);
      return;
    case Type::kQuery:
      return querying_ranks_.push_back(request.peer);
    case Type::kAnswer:
      return on_answer(request);
    case Type::kCredit:
    case Type::kHandshake:
      return;
  }
}

void Relay::on_answer(ProxyRequest request) {
  FifoControl& fifo_control = control(net_fifo(request));
  std::atomic_ref(fifo_control.arrived).store(fifo_control.answer_in, std::memory_order_relaxed);
  peer(request.peer).queried = false;
  send_query(request.peer);
}

void Relay::flush_to_device(ProxyRequest request) {
  connections_.read_own(
      request,
      {.mode = RmaOp::Mode::kRead,
       .local = host_region_,
       .local_offset = NetLayout::kReadBack,
       .remote = connections_.data().remote,
       .remote_offset = net_fifo(request).fifo.inbox(request.channel, request.slot) + kCacheLineBytes,
       .bytes = kLlWordBytes});
}

void Relay::on_completion(const PendingRma& pending) {
  const ProxyRequest request = pending.request;
  if (pending.op.mode == RmaOp::Mode::kRead) return set_ready_flag(request);
  payloads_in_flight_ -= request.is_payload() ? 1 : 0;
  signals_in_flight_ -= request.type == Type::kSignal ? 1 : 0;
  user_buffer_io_.on_completion(pending.op);
  if (request.type == Type::kPiece || request.type == Type::kSplitPiece)
    release_slot(net_fifo(request), request.slot);
}

void Relay::set_ready_flag(ProxyRequest request) {
  NetFifo& state = net_fifo(request);
  const WireHeader header = WireHeader::before(
      host_region_.base + state.fifo.inbox(request.channel, request.slot) + kCacheLineBytes);
  user_buffer_io_.on_arrival(request.peer, header);
  const std::uint32_t lap = ++state.slots.at(request.slot).ready_laps;
  ReadyFlag& ready_flag = control(state).ready_flags.at(request.slot);
  publish_line(ready_flag.weight, header.piece_header.weight, lap);
  publish_line(ready_flag.call, header.piece_header.call, lap);
  publish_line(ready_flag.tag, header.piece_header.tag, lap);
}

void Relay::release_slot(NetFifo& state, std::uint32_t slot) const {
  Slot& slot_state = state.slots.at(slot);
  if (--slot_state.releases_awaited == 0)
    publish_line(control(state).credits.at(slot), 0, ++slot_state.credit_laps);
}

}  // namespace tutti::ofi
