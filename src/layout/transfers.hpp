// The work descriptors of sends and receives.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "layout/staging.hpp"

namespace tutti {

/// The stages of a group (plan/stages.hpp) in which a transfer may move data. It is complete after `last`.
struct StageRange {
  std::uint32_t first = 0;
  std::uint32_t last = 0;

  [[nodiscard]] constexpr bool contains(std::uint32_t stage) const { return first <= stage && stage <= last; }
};

/// A send (no `out`), a receive (no `in`) or a copy within the rank, cut into pieces that go round-robin over
/// `stripes` channels. Both ends derive the same pieces from the size and the pair of ranks.
struct Transfer {
  enum class Role : std::uint8_t { kSend, kReceive, kCopy };
  static constexpr std::int32_t kNone = -1;

  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::uint64_t bytes = 0;
  std::uint32_t piece = 0;
  std::uint32_t pieces_per_stripe = 0;  ///< rounded down
  std::uint16_t peer = 0;
  std::uint8_t first_channel = 0;
  std::uint8_t stripes = 1;
  std::uint8_t extra_pieces = 0;  ///< the number of stripes that get one more piece
  Role role = Role::kSend;
  std::byte poison{};               ///< fills `out` after a failure
  bool first_in_fifo = false;       ///< no transfer names this one as its `next`
  std::int32_t next = kNone;        ///< the next transfer with the same peer and direction
  std::int32_t after_send = kNone;  ///< the send that must read each piece before this receive overwrites it
  StageRange stages;
};

/// One block's progress on one transfer.
struct Progress {
  std::uint64_t base;    ///< the FIFO sequence number of this block's first piece
  std::uint32_t pieces;  ///< the number of pieces that this block moves
  std::uint32_t moved;
  std::byte* slot;  ///< the FIFO slot of the piece that is ready
  bool ready;
};

/// Describes the stage of a group that one launch runs.
struct TransferStage {
  std::uint32_t number = 0;
  bool resumes = false;  ///< an earlier launch has begun the transfers
  bool precedes_collective = false;
  int signaller = 0;          ///< if a wait for signals follows: the rank that sends them
  std::uint32_t signals = 0;  ///< the number of signals in that wait
  bool pauses = false;        ///< some transfers may be left for a later launch
};

/// The sends and receives of one launch. If there are more than kCapacity, or several stages, then some
/// launches append them to a backlog in device memory, and later launches run the backlog.
struct Transfers {
  static constexpr int kCapacity = 48;
  enum class Action : std::uint8_t { kRunItems, kAppendToBacklog, kRunBacklog };

  Action action = Action::kRunItems;
  int backlog_count = 0;  ///< transfers that earlier launches have put in the backlog
  int count = 0;
  TransferStage stage;
  Transfer* backlog = nullptr;
  Progress* progress = nullptr;  ///< [channel][transfer], for the backlog
  std::array<Transfer, kCapacity> items{};
};

/// The transfers of a launch in which each block has at most one send and one receive, or else one copy
/// (algorithms/p2p/send_receive_pair.hpp).
struct TransferPairs {
  static constexpr int kCapacity = 16;

  /// Indices in `items`. A copy is both the send and the receive.
  struct Pair {
    std::uint8_t send = 0;
    std::uint8_t receive = 0;
  };

  std::array<Pair, kMaxChannels> by_block{};
  int count = 1;  ///< of `items`
  /// The first stands for no transfer. Transfer::next and after_send are not indices in this array.
  std::array<Transfer, 1 + kCapacity> items{{{.stripes = 0}}};
};

/// Returns nullopt if the launch needs the general kernel. `channels` is StagingLayout::channels().
inline std::optional<TransferPairs> as_transfer_pairs(const Transfers& transfers, std::uint32_t channels) {
  if (transfers.action != Transfers::Action::kRunItems || transfers.count > TransferPairs::kCapacity)
    return std::nullopt;
  TransferPairs pairs;
  for (const Transfer& transfer : std::span(transfers.items).first(transfers.count)) {
    const auto index = static_cast<std::uint8_t>(pairs.count++);
    pairs.items[index] = transfer;
    const auto claim = [index](std::uint8_t& side) { return std::exchange(side, index) == 0; };
    for (std::uint32_t stripe = 0; stripe < transfer.stripes; ++stripe) {
      TransferPairs::Pair& pair = pairs.by_block[(transfer.first_channel + stripe) % channels];
      if (transfer.role != Transfer::Role::kReceive && !claim(pair.send)) return std::nullopt;
      if (transfer.role != Transfer::Role::kSend && !claim(pair.receive)) return std::nullopt;
    }
  }
  return pairs;
}

}  // namespace tutti
