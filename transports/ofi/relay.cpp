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

using Sort = Notice::Sort;

/// How long a lone credit waits for a piece to ride on.
constexpr std::chrono::milliseconds kCreditTime{1};

constexpr std::uint32_t kLargePiece = 64 * kKiB;

/// Pairs with a kernel's release before its mark or credit.
bool read(Packets& from, std::uint64_t& payload, std::uint32_t flag) {
  const Packets packets{std::atomic_ref(from.low).load(std::memory_order_acquire),
                        std::atomic_ref(from.high).load(std::memory_order_acquire)};
  payload = packets.payload();
  return packets.carry(flag);
}

/// Pairs with a kernel's acquire after its wait.
void publish(Packets& to, std::uint64_t payload, std::uint32_t flag) {
  const Packets packets = Packets::of(payload, flag);
  std::atomic_ref(to.low).store(packets.low, std::memory_order_release);
  std::atomic_ref(to.high).store(packets.high, std::memory_order_release);
}

constexpr bool is_cargo(Sort sort) {
  return sort == Sort::kPiece || sort == Sort::kHalf || sort == Sort::kSignal;
}

}  // namespace

Relay::Relay(const Machine& machine, int rank, const Provider& provider, Arena& arena, Share share)
    : machine_(machine),
      rank_(rank),
      arena_(arena),
      trays_(trays_of(arena.layout(), share)),
      dispatcher_(port_, {[this](Notice notice) { on_arrival(notice); },
                          [this](const Parcel& parcel, int error) { on_completion(parcel, error); }}),
      port_(provider, backlog()),
      shortcuts_(port_, provider, arena.host()),
      host_(port_.enrol(arena.host())),
      data_(host_) {
  if (!data_apart()) return;
  try {
    data_ = port_.enrol(arena.device(), backend::memory_driver(), backend::current_device());
  } catch (const Error& error) {
    arena.drop_device_memory();
    write_log(LogLevel::kWarn, Topic::kInit,
              fmt::format("rank {} stages the fabric's traffic through host memory: {}", rank, error.what()));
  }
}

std::vector<Relay::Tray> Relay::trays_of(const Layout& layout, Share share) {
  std::vector<Tray> trays;
  for (std::size_t channel = share.index; channel < layout.mailboxes().size(); channel += share.count)
    trays.push_back({layout.mailboxes()[channel]});
  return trays;
}

/// The most completions that can be waiting.
std::size_t Relay::backlog() const {
  std::size_t entries = 0;
  for (const Tray& tray : trays_) entries += tray.box.capacity;
  return 3 * entries;
}

Advert Relay::advert() const {
  return {port_.name(Door::kMain), port_.has_side_door() ? port_.name(Door::kSide) : Name{}, host_.remote,
          data_.remote, data_apart()};
}

bool Relay::step() {
  bool had_mail = false;
  for (Tray& tray : trays_) had_mail = take_mail(tray) || had_mail;
  send_credits();
  send_answers();
  return dispatcher_.step() || had_mail;
}

bool Relay::has_cargo() const {
  for (const Tray& tray : trays_) {
    std::uint32_t flag = 0;
    std::uint64_t word = 0;
    Mark& entry = next_mail(tray, flag);
    if (read(entry.notice, word, flag)) return true;
  }
  return sending_ != 0;
}

Relay::Peer& Relay::peer(int rank) {
  if (const auto known = peers_.find(rank); known != peers_.end()) return known->second;
  return peers_.emplace(rank, Peer{Layout(machine_, rank)}).first->second;
}

Relay::Route& Relay::route(int rank, Door door) {
  std::map<Door, Route>& routes = peer(rank).routes;
  if (const auto known = routes.find(door); known != routes.end()) return known->second;
  const Advert& advert = adverts_.at(rank);
  return routes[door] = {port_.look_up(door == Door::kMain ? advert.name : advert.side_name)};
}

Door Relay::door_for(int rank, std::uint32_t bytes) const {
  const bool aside =
      bytes >= kLargePiece && rank < rank_ && port_.has_side_door() && adverts_[rank].side_name != Name{};
  return aside ? Door::kSide : Door::kMain;
}

Relay::Queue& Relay::queue(Notice notice) {
  const Notice name{Sort::kCredit, notice.peer, notice.traffic, notice.channel};
  if (const auto known = queues_.find(name.packed()); known != queues_.end()) return known->second;
  return queues_[name.packed()] = {name, arena_.layout().pipe(notice.traffic, notice.peer)};
}

PipeControl& Relay::control(const Queue& queue) const {
  return *reinterpret_cast<PipeControl*>(host_.base + queue.pipe.control(queue.notice.channel));
}

// ---- From this rank's kernels to the fabric ----

/// Where the next entry will be, and the flag that it will have.
Mark& Relay::next_mail(const Tray& tray, std::uint32_t& flag) const {
  flag = static_cast<std::uint32_t>(tray.taken / tray.box.capacity + 1);
  return *reinterpret_cast<Mark*>(host_.base + tray.box.entry(tray.taken % tray.box.capacity));
}

bool Relay::take_mail(Tray& tray) {
  std::uint64_t& taken = tray.taken;
  const std::uint64_t before = taken;
  for (; signalling_ < Mailbox::kSignals; ++taken) {
    std::uint32_t flag = 0;
    Mark& entry = next_mail(tray, flag);
    std::uint64_t word = 0;
    Stamp stamp;
    if (!read(entry.notice, word, flag) || !read(entry.label, stamp.label, flag) ||
        !read(entry.call, stamp.call, flag) || !read(entry.weight, stamp.weight, flag)) {
      break;
    }
    const Notice notice = Notice::unpack(static_cast<std::uint32_t>(word));
    if (notice.sort == Sort::kPiece) {
      send_piece(notice, static_cast<std::uint32_t>(word >> 32), stamp);
    } else if (notice.sort == Sort::kSignal) {
      ++peer(notice.peer).unconfirmed;
      ++signalling_;
      tell(notice);
    } else if (notice.sort == Sort::kQuery) {
      peer(notice.peer).wanted = stamp.call;
      send_query(notice.peer);
    } else {
      take_credit(notice);
    }
  }
  if (taken == before) return false;
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host_.base + tray.box.taken))
      .store(taken, std::memory_order_release);
  return true;
}

void Relay::take_credit(Notice notice) {
  Queue& emptied = queue(notice);
  if (emptied.owed == 0) emptied.owed_since = Clock::now();
  emptied.owed |= 1U << notice.slot;
  if (std::ranges::find(owing_, &emptied) == owing_.end()) owing_.push_back(&emptied);
}

void Relay::send_piece(Notice notice, std::uint32_t bytes, const Stamp& stamp) {
  Queue& ours = queue(notice);
  Peer& receiver = peer(notice.peer);
  const Advert& advert = adverts_[notice.peer];
  const std::size_t from = ours.pipe.outbox(notice.channel, notice.slot);
  const std::size_t to = receiver.layout.pipe(notice.traffic, rank_).inbox(notice.channel, notice.slot);
  const bool halved = bytes != 0 && (data_apart() || advert.data_apart);
  ours.slots.at(notice.slot).holds = halved ? 3 : 2;
  ++receiver.unconfirmed;

  if (halved) {
    notice.sort = Sort::kHalf;
    send(notice, {.local = &data_,
                  .local_offset = from + kLineBytes,
                  .remote = advert.data,
                  .remote_offset = to + kLineBytes,
                  .bytes = bytes});
  }
  notice.credits = std::exchange(ours.owed, 0);
  Transfer transfer{.door = door_for(notice.peer, bytes),
                    .local = &host_,
                    .local_offset = from,
                    .remote = advert.host,
                    .remote_offset = to,
                    .bytes = kLineBytes + (halved ? 0 : bytes)};
  Heading heading{stamp};
  shortcuts_.divert(notice.peer, host_.base + from + kLineBytes, heading, transfer);
  std::memcpy(host_.base + from, &heading, sizeof heading);
  send(notice, transfer);
}

void Relay::send_credits() {
  if (owing_.empty()) return;
  const Clock::time_point now = Clock::now();
  std::erase_if(owing_, [&](Queue* emptied) {
    if (emptied->owed == 0) return true;
    if (std::cmp_less(std::popcount(emptied->owed), kRelayDepth / 2) &&
        now - emptied->owed_since < kCreditTime)
      return false;
    Notice notice = emptied->notice;
    notice.credits = std::exchange(emptied->owed, 0);
    if (!peer(notice.peer).gone) tell(notice);
    return true;
  });
}

void Relay::send_query(int rank) {
  Peer& other = peer(rank);
  PipeControl& words = control(queue({.peer = rank}));
  if (other.queried || words.arrived >= other.wanted) return;
  other.queried = true;
  words.query_out = other.wanted;
  send_word({Sort::kQuery, rank}, offsetof(PipeControl, query_out), offsetof(PipeControl, query_in));
}

void Relay::send_answers() {
  std::erase_if(querying_, [this](int rank) {
    PipeControl& words = control(queue({.peer = rank}));
    words.answer_out = std::atomic_ref(*reinterpret_cast<std::uint64_t*>(host_.base + Layout::kArrived));
    if (words.answer_out < words.query_in) return false;
    send_word({Sort::kAnswer, rank}, offsetof(PipeControl, answer_out), offsetof(PipeControl, answer_in));
    return true;
  });
}

/// From an offset in this rank's PipeControl for messages on channel 0, to one in the peer's.
void Relay::send_word(Notice notice, std::size_t from, std::size_t to) {
  send(notice, {.local = &host_,
                .local_offset = queue(notice).pipe.control(0) + from,
                .remote = adverts_[notice.peer].host,
                .remote_offset = peer(notice.peer).layout.pipe(Traffic::kMessages, rank_).control(0) + to,
                .bytes = sizeof(std::uint64_t)});
}

void Relay::send(Notice notice, Transfer transfer) {
  const Route& way = route(notice.peer, transfer.door);
  Notice theirs = notice;
  theirs.peer = rank_;
  transfer.peer = way.address;
  transfer.word = theirs.packed();
  sending_ += is_cargo(notice.sort) ? 1 : 0;
  dispatcher_.add(
      {transfer, notice, way.reached ? Clock::time_point::max() : Clock::now() + kConnectionTime});
}

/// Sends a notice alone.
void Relay::tell(Notice notice, Transfer::Mode mode, Door door) {
  send(notice, {.mode = mode,
                .door = door,
                .local = &host_,
                .local_offset = Layout::kScrap,
                .remote = adverts_[notice.peer].host,
                .remote_offset = Layout::kScrap + kPayloadBytes,
                .bytes = kPayloadBytes});
}

void Relay::take_leave() {
  for (auto& [rank, other] : peers_) {
    if (other.gone) continue;
    route(rank, Door::kMain);  // also one that we have only heard from
    for (const auto& [door, used] : other.routes) {
      ++other.farewells;
      tell({Sort::kFarewell, rank}, Transfer::Mode::kConfirmed, door);
    }
  }
}

bool Relay::has_left() const {
  return std::ranges::all_of(
      peers_, [](const auto& entry) { return entry.second.gone || entry.second.unconfirmed == 0; });
}

// ---- From the fabric to this rank's kernels ----

void Relay::on_arrival(Notice notice) {
  const Placement& placement = machine_.placement;
  if (notice.peer >= placement.ranks() || placement.home(notice.peer) == placement.home(rank_)) return;
  Queue& ours = queue(notice);
  if (notice.channel >= ours.pipe.channels) return;

  for (std::uint32_t slot = 0; slot < kRelayDepth; ++slot) {
    if ((notice.credits >> slot & 1) == 0) continue;
    --peer(notice.peer).unconfirmed;
    let_go(ours, slot);
  }
  switch (notice.sort) {
    case Sort::kPiece:
      return mark(notice);
    case Sort::kHalf:
      if (++ours.slots.at(notice.slot).halves % 2 != 0) return;
      return data_apart() ? flush(notice) : mark(notice);
    case Sort::kSignal:
      std::atomic_ref(control(ours).signals).fetch_add(1, std::memory_order_release);
      return;
    case Sort::kFarewell:
      peer(notice.peer).gone = true;
      return;
    case Sort::kQuery:
      return querying_.push_back(notice.peer);
    case Sort::kAnswer:
      return on_answer(notice);
    case Sort::kCredit:
      return;
  }
}

void Relay::on_answer(Notice notice) {
  PipeControl& words = control(queue(notice));
  std::atomic_ref(words.arrived).store(words.answer_in, std::memory_order_relaxed);
  peer(notice.peer).queried = false;
  send_query(notice.peer);
}

/// A completion does not show that a write has crossed PCIe to the device. A read that follows it does.
void Relay::flush(Notice notice) {
  if (!own_address_) own_address_ = port_.look_up(adverts_[rank_].name);
  dispatcher_.add({{.mode = Transfer::Mode::kRead,
                    .peer = *own_address_,
                    .local = &host_,
                    .local_offset = Layout::kScrap + 2 * std::size_t{kPayloadBytes},
                    .remote = data_.remote,
                    .remote_offset = queue(notice).pipe.inbox(notice.channel, notice.slot) + kLineBytes,
                    .bytes = kPayloadBytes},
                   notice});
}

void Relay::on_completion(const Parcel& parcel, int error) {
  const Notice notice = parcel.notice;
  // Credits, queries, answers and farewells may find that the peer has left.
  if (error != 0 && is_cargo(notice.sort)) {
    fail(ncclRemoteError, "the fabric cannot reach rank {}: {}", notice.peer, library().strerror(error));
  }
  if (parcel.transfer.mode == Transfer::Mode::kRead) return mark(notice);

  Peer& receiver = peer(notice.peer);
  if (error == 0) route(notice.peer, parcel.transfer.door).reached = true;
  if (notice.sort == Sort::kFarewell && --receiver.farewells == 0) receiver.gone = true;
  sending_ -= is_cargo(notice.sort) ? 1 : 0;
  signalling_ -= notice.sort == Sort::kSignal ? 1 : 0;
  shortcuts_.on_completion(parcel.transfer);
  if (notice.sort == Sort::kPiece || notice.sort == Sort::kHalf) let_go(queue(notice), notice.slot);
}

void Relay::mark(Notice notice) {
  Queue& ours = queue(notice);
  const Heading heading =
      Heading::before(host_.base + ours.pipe.inbox(notice.channel, notice.slot) + kLineBytes);
  shortcuts_.on_arrival(notice.peer, heading);
  const std::uint32_t lap = ++ours.slots.at(notice.slot).marked;
  Mark& mark = control(ours).marks.at(notice.slot);
  publish(mark.weight, heading.stamp.weight, lap);
  publish(mark.call, heading.stamp.call, lap);
  publish(mark.label, heading.stamp.label, lap);
}

void Relay::let_go(Queue& queue, std::uint32_t slot) const {
  Slot& held = queue.slots.at(slot);
  if (--held.holds == 0) publish(control(queue).credits.at(slot), 0, ++held.credited);
}

}  // namespace tutti::ofi
