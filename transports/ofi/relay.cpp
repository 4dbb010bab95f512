#include "ofi/relay.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "ofi/library.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace tutti::ofi {
namespace {

using Type = ProxyRequest::Type;

/// How long a lone credit waits for a piece to ride on.
constexpr std::chrono::milliseconds kCreditTime{1};

constexpr std::uint32_t kLargePiece = 64 * kKiB;

/// Pairs with a kernel's release before its mark or credit.
bool read(LlLine& from, std::uint64_t& payload, std::uint32_t flag) {
  const LlLine lines{std::atomic_ref(from.low).load(std::memory_order_acquire),
                     std::atomic_ref(from.high).load(std::memory_order_acquire)};
  payload = lines.payload();
  return lines.has_flag(flag);
}

/// Pairs with a kernel's acquire after its wait.
void publish(LlLine& to, std::uint64_t payload, std::uint32_t flag) {
  const LlLine lines = LlLine::of(payload, flag);
  std::atomic_ref(to.low).store(lines.low, std::memory_order_release);
  std::atomic_ref(to.high).store(lines.high, std::memory_order_release);
}

constexpr bool is_payload(Type type) {
  return type == Type::kPiece || type == Type::kSplitPiece || type == Type::kSignal;
}

}  // namespace

Relay::Relay(const MachineModel& machine, int rank, const Provider& provider, NetStaging& staging,
             ChannelSlice share)
    : machine_(machine),
      rank_(rank),
      staging_(staging),
      trays_(trays_of(staging.layout(), share)),
      post_queue_(endpoints_,
                  {[this](ProxyRequest request) { on_arrival(request); },
                   [this](const PendingTransfer& pending, int error) { on_completion(pending, error); }}),
      endpoints_(provider, backlog()),
      direct_io_(endpoints_, provider, staging.host()),
      host_(endpoints_.register_staging(staging.host())),
      data_(host_) {
  if (!data_apart()) return;
  try {
    data_ =
        endpoints_.register_staging(staging.device(), backend::memory_driver(), backend::current_device());
  } catch (const Error& error) {
    staging.drop_device_memory();
    write_log(LogLevel::kWarn, LogSubsystem::kInit,
              fmt::format("rank {} stages the fabric's traffic through host memory: {}", rank, error.what()));
  }
}

std::vector<Relay::Tray> Relay::trays_of(const NetLayout& layout, ChannelSlice share) {
  std::vector<Tray> trays;
  for (std::size_t channel = share.index; channel < layout.proxy_fifos().size(); channel += share.count)
    trays.push_back({layout.proxy_fifos()[channel]});
  return trays;
}

/// The most completions that can be waiting.
std::size_t Relay::backlog() const {
  std::size_t entries = 0;
  for (const Tray& tray : trays_) entries += tray.fifo_layout.capacity;
  return 3 * entries;
}

ConnectInfo Relay::connect_info() const {
  return {endpoints_.name(EndpointId::kMain),
          endpoints_.has_side_endpoint() ? endpoints_.name(EndpointId::kSide) : Name{}, host_.remote,
          data_.remote, data_apart()};
}

bool Relay::step() {
  bool had_mail = false;
  for (Tray& tray : trays_) had_mail = take_mail(tray) || had_mail;
  send_credits();
  send_answers();
  return post_queue_.step() || had_mail;
}

bool Relay::has_pending_sends() const {
  for (const Tray& tray : trays_) {
    std::uint32_t flag = 0;
    std::uint64_t word = 0;
    ReadyFlag& entry = next_mail(tray, flag);
    if (read(entry.request, word, flag)) return true;
  }
  return sending_ != 0;
}

Relay::Peer& Relay::peer(int rank) {
  if (const auto known = peers_.find(rank); known != peers_.end()) return known->second;
  return peers_.emplace(rank, Peer{NetLayout(machine_, rank)}).first->second;
}

Relay::Route& Relay::route(int rank, EndpointId endpoint_id) {
  std::map<EndpointId, Route>& routes = peer(rank).routes;
  if (const auto known = routes.find(endpoint_id); known != routes.end()) return known->second;
  const ConnectInfo& connect_info = connect_infos_.at(rank);
  return routes[endpoint_id] = {endpoints_.look_up(
             endpoint_id == EndpointId::kMain ? connect_info.name : connect_info.side_name)};
}

EndpointId Relay::endpoint_for(int rank, std::uint32_t bytes) const {
  const bool aside = bytes >= kLargePiece && rank < rank_ && endpoints_.has_side_endpoint() &&
                     connect_infos_[rank].side_name != Name{};
  return aside ? EndpointId::kSide : EndpointId::kMain;
}

Relay::Queue& Relay::queue(ProxyRequest request) {
  const ProxyRequest name{Type::kCredit, request.peer, request.traffic, request.channel};
  if (const auto known = queues_.find(name.packed()); known != queues_.end()) return known->second;
  return queues_[name.packed()] = {name, staging_.layout().fifo(request.traffic, request.peer)};
}

FifoControl& Relay::control(const Queue& queue) const {
  return *reinterpret_cast<FifoControl*>(host_.base + queue.fifo.control(queue.request.channel));
}

// ---- From this rank's kernels to the fabric ----

/// Where the next entry will be, and the flag that it will have.
ReadyFlag& Relay::next_mail(const Tray& tray, std::uint32_t& flag) const {
  flag = static_cast<std::uint32_t>(tray.taken / tray.fifo_layout.capacity + 1);
  return *reinterpret_cast<ReadyFlag*>(host_.base +
                                       tray.fifo_layout.entry(tray.taken % tray.fifo_layout.capacity));
}

bool Relay::take_mail(Tray& tray) {
  std::uint64_t& taken = tray.taken;
  const std::uint64_t before = taken;
  for (; signalling_ < ProxyFifo::kSignals; ++taken) {
    std::uint32_t flag = 0;
    ReadyFlag& entry = next_mail(tray, flag);
    std::uint64_t word = 0;
    PieceHeader piece_header;
    if (!read(entry.request, word, flag) || !read(entry.tag, piece_header.tag, flag) ||
        !read(entry.call, piece_header.call, flag) || !read(entry.weight, piece_header.weight, flag)) {
      break;
    }
    const ProxyRequest request = ProxyRequest::unpack(static_cast<std::uint32_t>(word));
    if (request.type == Type::kPiece) {
      send_piece(request, static_cast<std::uint32_t>(word >> 32), piece_header);
    } else if (request.type == Type::kSignal) {
      ++peer(request.peer).unconfirmed;
      ++signalling_;
      tell(request);
    } else if (request.type == Type::kQuery) {
      peer(request.peer).wanted = piece_header.call;
      send_query(request.peer);
    } else {
      take_credit(request);
    }
  }
  if (taken == before) return false;
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host_.base + tray.fifo_layout.taken))
      .store(taken, std::memory_order_release);
  return true;
}

void Relay::take_credit(ProxyRequest request) {
  Queue& emptied = queue(request);
  if (emptied.owed == 0) emptied.owed_since = Clock::now();
  emptied.owed |= 1U << request.slot;
  if (std::ranges::find(owing_, &emptied) == owing_.end()) owing_.push_back(&emptied);
}

void Relay::send_piece(ProxyRequest request, std::uint32_t bytes, const PieceHeader& piece_header) {
  Queue& ours = queue(request);
  Peer& receiver = peer(request.peer);
  const ConnectInfo& connect_info = connect_infos_[request.peer];
  const std::size_t from = ours.fifo.outbox(request.channel, request.slot);
  const std::size_t to = receiver.layout.fifo(request.traffic, rank_).inbox(request.channel, request.slot);
  const bool halved = bytes != 0 && (data_apart() || connect_info.data_apart);
  ours.slots.at(request.slot).holds = halved ? 3 : 2;
  ++receiver.unconfirmed;

  if (halved) {
    request.type = Type::kSplitPiece;
    send(request, {.local = &data_,
                   .local_offset = from + kCacheLineBytes,
                   .remote = connect_info.data,
                   .remote_offset = to + kCacheLineBytes,
                   .bytes = bytes});
  }
  request.credits = std::exchange(ours.owed, 0);
  Transfer transfer{.endpoint_id = endpoint_for(request.peer, bytes),
                    .local = &host_,
                    .local_offset = from,
                    .remote = connect_info.host,
                    .remote_offset = to,
                    .bytes = kCacheLineBytes + (halved ? 0 : bytes)};
  WireHeader header{piece_header};
  direct_io_.redirect(request.peer, host_.base + from + kCacheLineBytes, header, transfer);
  std::memcpy(host_.base + from, &header, sizeof header);
  send(request, transfer);
}

void Relay::send_credits() {
  if (owing_.empty()) return;
  const Clock::time_point now = Clock::now();
  std::erase_if(owing_, [&](Queue* emptied) {
    if (emptied->owed == 0) return true;
    if (std::cmp_less(std::popcount(emptied->owed), kNetFifoDepth / 2) &&
        now - emptied->owed_since < kCreditTime)
      return false;
    ProxyRequest request = emptied->request;
    request.credits = std::exchange(emptied->owed, 0);
    if (!peer(request.peer).gone) tell(request);
    return true;
  });
}

void Relay::send_query(int rank) {
  Peer& other = peer(rank);
  FifoControl& words = control(queue({.peer = rank}));
  if (other.queried || words.arrived >= other.wanted) return;
  other.queried = true;
  words.query_out = other.wanted;
  send_word({Type::kQuery, rank}, offsetof(FifoControl, query_out), offsetof(FifoControl, query_in));
}

void Relay::send_answers() {
  std::erase_if(querying_, [this](int rank) {
    FifoControl& words = control(queue({.peer = rank}));
    words.answer_out = std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host_.base + NetLayout::kArrived));
    if (words.answer_out < words.query_in) return false;
    send_word({Type::kAnswer, rank}, offsetof(FifoControl, answer_out), offsetof(FifoControl, answer_in));
    return true;
  });
}

/// From an offset in this rank's FifoControl for messages on channel 0, to one in the peer's.
void Relay::send_word(ProxyRequest request, std::size_t from, std::size_t to) {
  send(request, {.local = &host_,
                 .local_offset = queue(request).fifo.control(0) + from,
                 .remote = connect_infos_[request.peer].host,
                 .remote_offset = peer(request.peer).layout.fifo(Traffic::kMessages, rank_).control(0) + to,
                 .bytes = sizeof(std::uint64_t)});
}

void Relay::send(ProxyRequest request, Transfer transfer) {
  const Route& way = route(request.peer, transfer.endpoint_id);
  ProxyRequest theirs = request;
  theirs.peer = rank_;
  transfer.peer = way.address;
  transfer.word = theirs.packed();
  sending_ += is_payload(request.type) ? 1 : 0;
  post_queue_.add(
      {transfer, request, way.reached ? Clock::time_point::max() : Clock::now() + kConnectionTime});
}

/// Sends a notice alone.
void Relay::tell(ProxyRequest request, Transfer::Mode mode, EndpointId endpoint_id) {
  send(request, {.mode = mode,
                 .endpoint_id = endpoint_id,
                 .local = &host_,
                 .local_offset = NetLayout::kDummyWord,
                 .remote = connect_infos_[request.peer].host,
                 .remote_offset = NetLayout::kDummyWord + kPayloadBytes,
                 .bytes = kPayloadBytes});
}

void Relay::start_close() {
  for (auto& [rank, other] : peers_) {
    if (other.gone) continue;
    route(rank, EndpointId::kMain);  // also one that we have only heard from
    for (const auto& [endpoint_id, used] : other.routes) {
      ++other.farewells;
      tell({Type::kClose, rank}, Transfer::Mode::kConfirmed, endpoint_id);
    }
  }
}

bool Relay::is_closed() const {
  return std::ranges::all_of(
      peers_, [](const auto& entry) { return entry.second.gone || entry.second.unconfirmed == 0; });
}

// ---- From the fabric to this rank's kernels ----

void Relay::on_arrival(ProxyRequest request) {
  const Placement& placement = machine_.placement;
  if (request.peer >= placement.ranks() || placement.host_of(request.peer) == placement.host_of(rank_))
    return;
  Queue& ours = queue(request);
  if (request.channel >= ours.fifo.channels) return;

  for (std::uint32_t slot = 0; slot < kNetFifoDepth; ++slot) {
    if ((request.credits >> slot & 1) == 0) continue;
    --peer(request.peer).unconfirmed;
    let_go(ours, slot);
  }
  switch (request.type) {
    case Type::kPiece:
      return mark(request);
    case Type::kSplitPiece:
      if (++ours.slots.at(request.slot).halves % 2 != 0) return;
      return data_apart() ? flush(request) : mark(request);
    case Type::kSignal:
      std::atomic_ref(control(ours).signals).fetch_add(1, std::memory_order_release);
      return;
    case Type::kClose:
      peer(request.peer).gone = true;
      return;
    case Type::kQuery:
      return querying_.push_back(request.peer);
    case Type::kAnswer:
      return on_answer(request);
    case Type::kCredit:
      return;
  }
}

void Relay::on_answer(ProxyRequest request) {
  FifoControl& words = control(queue(request));
  std::atomic_ref(words.arrived).store(words.answer_in, std::memory_order_relaxed);
  peer(request.peer).queried = false;
  send_query(request.peer);
}

/// A completion does not show that a write has crossed PCIe to the device. A read that follows it does.
void Relay::flush(ProxyRequest request) {
  if (!own_address_) own_address_ = endpoints_.look_up(connect_infos_[rank_].name);
  post_queue_.add(
      {{.mode = Transfer::Mode::kRead,
        .peer = *own_address_,
        .local = &host_,
        .local_offset = NetLayout::kDummyWord + 2 * std::size_t{kPayloadBytes},
        .remote = data_.remote,
        .remote_offset = queue(request).fifo.inbox(request.channel, request.slot) + kCacheLineBytes,
        .bytes = kPayloadBytes},
       request});
}

void Relay::on_completion(const PendingTransfer& pending, int error) {
  const ProxyRequest request = pending.request;
  // Credits, queries, answers and farewells may find that the peer has left.
  if (error != 0 && is_payload(request.type)) {
    fail(ncclRemoteError, "the fabric cannot reach rank {}: {}", request.peer, library().strerror(error));
  }
  if (pending.transfer.mode == Transfer::Mode::kRead) return mark(request);

  Peer& receiver = peer(request.peer);
  if (error == 0) route(request.peer, pending.transfer.endpoint_id).reached = true;
  if (request.type == Type::kClose && --receiver.farewells == 0) receiver.gone = true;
  sending_ -= is_payload(request.type) ? 1 : 0;
  signalling_ -= request.type == Type::kSignal ? 1 : 0;
  direct_io_.on_completion(pending.transfer);
  if (request.type == Type::kPiece || request.type == Type::kSplitPiece) let_go(queue(request), request.slot);
}

void Relay::mark(ProxyRequest request) {
  Queue& ours = queue(request);
  const WireHeader header =
      WireHeader::before(host_.base + ours.fifo.inbox(request.channel, request.slot) + kCacheLineBytes);
  direct_io_.on_arrival(request.peer, header);
  const std::uint32_t lap = ++ours.slots.at(request.slot).marked;
  ReadyFlag& mark = control(ours).ready_flags.at(request.slot);
  publish(mark.weight, header.piece_header.weight, lap);
  publish(mark.call, header.piece_header.call, lap);
  publish(mark.tag, header.piece_header.tag, lap);
}

void Relay::let_go(Queue& queue, std::uint32_t slot) const {
  Slot& held = queue.slots.at(slot);
  if (--held.holds == 0) publish(control(queue).credits.at(slot), 0, ++held.credited);
}

}  // namespace tutti::ofi
