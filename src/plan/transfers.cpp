#include "plan/transfers.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "plan/make_work.hpp"
#include "support/error.hpp"
#include "support/math.hpp"

namespace tutti {
namespace {

using Role = Transfer::Role;

/// The n-th send to one peer and the n-th receive from that peer.
struct MessagePair {
  const Message* send = nullptr;
  const Message* receive = nullptr;
};

/// Keyed by n and (rank + peer) mod ranks. Both ends of a message compute the same key, and each key pairs a
/// rank with exactly one peer. So ranks that start in key order do not all target the same peer.
using MessagePairs = std::map<std::pair<int, int>, MessagePair>;

MessagePairs pair_messages(int rank, int ranks, std::span<const Message> messages) {
  MessagePairs pairs;
  std::map<std::pair<Role, int>, int> seen;
  for (const Message& message : messages) {
    MessagePair& matched = pairs[{seen[{message.role, message.peer}]++, (rank + message.peer) % ranks}];
    (message.role == Role::kSend ? matched.send : matched.receive) = &message;
  }
  return pairs;
}

Message make_self_copy(const MessagePair& matched, int rank) {
  if (matched.send == nullptr || matched.receive == nullptr) {
    fail(ncclInvalidUsage,
         "rank {} {} itself without the matching call; put the send and the receive in one group", rank,
         matched.send != nullptr ? "sends to" : "receives from");
  }
  if (matched.send->bytes != matched.receive->bytes) {
    fail(ncclInvalidUsage, "rank {} sends itself {} bytes but receives {}", rank, matched.send->bytes,
         matched.receive->bytes);
  }
  const auto [send, receive] = matched;
  const StageRange stages{std::max(send->stages.first, receive->stages.first), receive->stages.last};
  if (stages.first > stages.last) {
    fail(ncclInvalidUsage,
         "rank {} uses what it receives from itself before it can send that; put the send first", rank);
  }
  return {Role::kCopy, send->in, receive->out, send->bytes, rank, receive->type, stages};
}

/// The distance between the first channels of a rank's peers.
std::uint32_t channels_per_peer(const StagingLayout& layout) {
  return std::max(layout.channels() / static_cast<std::uint32_t>(layout.ranks()), 1U);
}

/// The number of channels that a message may use. Within a host, a small one takes no more than
/// channels_per_peer(), so that messages to different peers get different blocks (TransferPairs).
std::uint64_t stripes_for(const MachineModel& machine, std::uint64_t bytes, bool crosses_hosts) {
  const StagingLayout& layout = machine.base_layout;
  if (crosses_hosts)
    return std::min<std::uint64_t>(ceil_div(bytes, std::min(layout.slots().fifo, kMinNetPieceBytes)),
                                   layout.channels());
  const std::uint64_t min_piece = std::max(machine.max_block_threads * 16, kCacheLineBytes);
  const std::uint64_t max_small_piece = 4 * min_piece;
  const bool is_small = bytes <= max_small_piece * channels_per_peer(layout);
  return std::min<std::uint64_t>(ceil_div(bytes, min_piece),
                                 is_small ? channels_per_peer(layout) : layout.channels());
}

/// The first piece's channel depends only on the pair of ranks, so that two ends that disagree on the size
/// still use the same channel and detect the mismatch.
Transfer make_transfer(const MachineModel& machine, int rank, const Message& message) {
  const std::uint32_t channels = machine.base_layout.channels();
  const std::uint32_t max_piece = message.role == Role::kCopy ? 128 * kKiB : machine.base_layout.slots().fifo;
  // An empty message is still one piece, so that it pairs with its receive.
  const std::uint64_t bytes = std::max<std::uint64_t>(message.bytes, 1);
  const std::uint64_t stripes =
      stripes_for(machine, bytes, machine.placement.host_of(rank) != machine.placement.host_of(message.peer));
  const std::uint64_t piece =
      round_up(ceil_div(bytes, stripes * ceil_div(bytes, stripes * max_piece)), kCacheLineBytes);
  const std::uint64_t pieces = ceil_div(bytes, piece);
  const std::uint64_t used = std::min(stripes, pieces);
  const auto ranks = static_cast<std::uint32_t>(machine.base_layout.ranks());
  // Ranks 0 and 1 begin at channel 0, so that two ranks launch no idle blocks.
  const std::uint32_t pair = (static_cast<std::uint32_t>(rank + message.peer) + ranks - 1) % ranks;
  return {
      .in = message.in,
      .out = message.out,
      .bytes = message.bytes,
      .piece = static_cast<std::uint32_t>(piece),
      .pieces_per_stripe = static_cast<std::uint32_t>(pieces / used),
      .peer = static_cast<std::uint16_t>(message.peer),
      .first_channel = static_cast<std::uint8_t>(pair * channels_per_peer(machine.base_layout) % channels),
      .stripes = static_cast<std::uint8_t>(used),
      .extra_pieces = static_cast<std::uint8_t>(pieces % used),
      .role = message.role,
      .poison = Arithmetic{.fp8 = fp8_encoding(message.type, machine.fnuz)}.poison(),
      .stages = message.stages};
}

Grid grid_for(const MachineModel& machine, std::span<const Transfer> transfers) {
  std::uint32_t channels_used = 1;
  std::uint64_t bytes = 0;
  for (const Transfer& transfer : transfers) {
    channels_used = std::max<std::uint32_t>(channels_used, transfer.first_channel + transfer.stripes);
    bytes += std::max(transfer.piece, 2 * kKiB);
  }
  // Idle threads cost time.
  const std::uint64_t threads = std::min<std::uint64_t>(
      std::bit_ceil(std::max<std::uint64_t>(bytes / 64, 64)), machine.max_block_threads);
  return {std::min(channels_used, machine.base_layout.channels()), static_cast<std::uint32_t>(threads)};
}

}  // namespace

std::vector<Transfer> make_transfers(const MachineModel& machine, int rank,
                                     std::span<const Message> messages) {
  std::vector<Transfer> transfers;
  std::map<std::pair<Role, int>, std::int32_t> latest_in_fifo;
  const auto append = [&](const Message& message) {
    const auto index = static_cast<std::int32_t>(transfers.size());
    const auto [latest, first] = latest_in_fifo.try_emplace({message.role, message.peer}, index);
    transfers.emplace_back(make_transfer(machine, rank, message)).first_in_fifo = first;
    if (!first) transfers[std::exchange(latest->second, index)].next = index;
    return index;
  };

  for (const auto& [key, matched] : pair_messages(rank, machine.base_layout.ranks(), messages)) {
    const auto [send, receive] = matched;
    if ((send != nullptr ? send : receive)->peer == rank) {
      const Message copy = make_self_copy(matched, rank);
      if (copy.bytes != 0 && copy.in != copy.out) transfers.push_back(make_transfer(machine, rank, copy));
      continue;
    }
    const std::int32_t sent = send != nullptr ? append(*send) : Transfer::kNone;
    if (receive == nullptr) continue;
    append(*receive);
    if (send != nullptr && send->in == receive->out && send->bytes == receive->bytes &&
        send->stages.first <= receive->stages.first) {
      transfers.back().after_send = sent;
    }
  }
  return transfers;
}

std::size_t backlog_bytes(const MachineModel& machine, std::size_t transfers) {
  return round_up(transfers * (sizeof(Transfer) + machine.base_layout.channels() * sizeof(Progress)),
                  kCacheLineBytes);
}

std::vector<TransferLaunch> plan_transfers(const MachineModel& machine, std::span<const Transfer> transfers,
                                           TransferStage stage, std::byte* backlog) {
  using enum Transfers::Action;
  const auto is_finished = [&](const Transfer& transfer) { return transfer.stages.last < stage.number; };
  if (std::ranges::all_of(transfers, is_finished)) return {};
  const auto count = static_cast<int>(transfers.size());
  const auto spans_stages = [](const Transfer& transfer) { return transfer.stages.last != 0; };
  stage.pauses =
      stage.precedes_collective || stage.signals != 0 || std::ranges::any_of(transfers, spans_stages);
  auto* const table = reinterpret_cast<Transfer*>(backlog);

  std::vector<TransferLaunch> launches;
  for (int uploaded = 0; uploaded < count && !stage.resumes; uploaded += Transfers::kCapacity) {
    Transfers items{kAppendToBacklog, uploaded, std::min(count - uploaded, Transfers::kCapacity), {}, table};
    std::copy_n(transfers.begin() + uploaded, items.count, items.items.begin());
    launches.push_back({items, {1, machine.max_block_threads}});
  }
  if (stage.pauses || count > Transfers::kCapacity) {
    launches.push_back({{kRunBacklog, count, 0, stage, table, reinterpret_cast<Progress*>(table + count)}});
  } else {
    launches.back().transfers.action = kRunItems;
  }
  launches.back().grid = grid_for(machine, transfers);
  for (const Transfer& transfer : transfers)
    launches.back().bytes += transfer.stages.last == stage.number ? transfer.bytes : 0;
  return launches;
}

double predict_transfers_time(const MachineModel& machine, std::span<const Message> messages) {
  if (messages.empty()) return 0;
  double sent = 0;
  double received = 0;
  for (const Message& message : messages) {
    (message.role == Role::kSend ? sent : received) += static_cast<double>(message.bytes);
  }
  const LinkModel& link_model = machine.link_model;
  const double copy_time = 2 * (sent + received) / (machine.base_layout.channels() * link_model.simple_rate);
  return 2 * link_model.simple_latency + std::max(std::max(sent, received) / link_model.link_rate, copy_time);
}

}  // namespace tutti
