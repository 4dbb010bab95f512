// Zero copy: ranks read and write each other's registered buffers, and nothing is staged.
//
// No plan can choose it, since a rank does not know what the others have registered. It takes the place
// of a bulk variant when all ranks offer their buffers in the first greeting. If only some do, all see
// that, and the staged variant starts again from its beginning.
//
// Steps:  a round of offers, a hop to confirm them, all the data, and a round to say that it is done.
//         Without the hop, a late peer would take up the offer of a rank that has given up since.
// Bytes:  the least possible: 2/P of the buffer on each link for all-reduce, reduce and broadcast, and one
//         part for the others.
// Reuse:  a rank's buffers are open to its peers from its second greeting until it has heard their third.
//         Each byte is read and written by one lane of one rank, so in place is safe. All-to-all in place
//         is not, and makes no offer.
//
// Ranks offer only where all pairs have peer memory, so each has one window.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/ll_lines.hpp"
#include "device/simple_protocol.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
class ZeroCopy {
 public:
  TUTTI_DEVICE explicit ZeroCopy(Channel<Ctx>& channel)
      : channel_(channel),
        ctx_(channel.ctx),
        self_(channel.self),
        work_(channel.work),
        inputs_(self_.offered + std::size_t{2} * ctx_.block() * self_.ranks()),
        outputs_(inputs_ + self_.ranks()) {}

  /// False if the collective has yet to be carried out, by way of staging.
  [[nodiscard]] TUTTI_DEVICE bool run() {
    if (!stands(work_.in_offer) || !stands(work_.out_offer)) return false;
    if (!trade_offers()) {
      announce_failure();
      return true;
    }
    if (channel_.false_start()) return false;

    channel_.template greet<false>();
    channel_.template hear<false>();
    if (!channel_.advance()) {
      wait_for_peers_to_leave(channel_.round() + 1);
      return true;
    }
    if (pulls(work_.kind)) {
      fold_own_slice();
    } else {
      push_parts();
    }
    if (!BulkWire<Ctx>(channel_).exchange()) wait_for_peers_to_leave(channel_.round());
    return true;
  }

 private:
  [[nodiscard]] TUTTI_DEVICE const std::uint64_t* row(Offer offer) const {
    return self_.registrations + std::size_t{offer.row} * (self_.ranks() + 1);
  }

  /// A graph may outlive a registration.
  [[nodiscard]] TUTTI_DEVICE bool stands(Offer offer) const {
    return offer.serial == 0 || row(offer)[self_.ranks()] == offer.serial;
  }

  /// Tells each peer where our buffers lie in its address space, and learns the same. False on failure.
  [[nodiscard]] TUTTI_DEVICE bool trade_offers() {
    channel_.for_own_peers([&](int peer) {
      std::byte* slot = self_.windows[peer] + packet_offset(channel_, Phase::kScatter, self_.rank, 0);
      put_word(channel_, slot, row(work_.in_offer)[peer] + work_.in_offer.offset);
      put_word(channel_, slot + sizeof(Packets), row(work_.out_offer)[peer] + work_.out_offer.offset);
    });
    ctx_.flush();
    channel_.template greet<true>(kOffering);
    channel_.template hear<true>(kOffering);
    ctx_.barrier();
    channel_.for_own_peers([&](int peer) {
      const std::byte* slot = channel_.window + packet_offset(channel_, Phase::kScatter, peer, 0);
      inputs_[peer] = reinterpret_cast<std::byte*>(ctx_.load_packets(slot).payload());
      outputs_[peer] = reinterpret_cast<std::byte*>(ctx_.load_packets(slot + sizeof(Packets)).payload());
    });
    ctx_.barrier();  // before advance(), which may scrub the slots
    return channel_.advance();
  }

  /// Tells the peers that this block will not touch their buffers again.
  TUTTI_DEVICE void announce_failure() const {
    ctx_.flush();
    channel_.for_own_peers([&](int peer) {
      ctx_.release();
      ctx_.store_word(&self_.message_end(peer).remote_control(ctx_.block()).failed, 1);
    });
  }

  /// After a failure. The caller may reuse its buffers when the kernel ends, so this waits until each peer
  /// has finished, has failed too, or is known to the host as gone.
  TUTTI_DEVICE void wait_for_peers_to_leave(std::uint32_t last_round) const {
    announce_failure();
    const std::uint64_t start = ctx_.clock();
    channel_.for_own_peers([&](int peer) {
      const std::byte* greeting = channel_.window + self_.geometry.greeting(ctx_.block(), last_round, peer);
      const std::uint64_t* failed = &self_.message_end(peer).local_control(ctx_.block()).failed;
      const auto peer_plus_one = static_cast<std::uint64_t>(peer) + 1;
      TUTTI_NO_UNROLL
      for (std::uint32_t polls = 1;
           !ctx_.load_packets(greeting).carry(last_round) && ctx_.load_word(failed) == 0; ++polls) {
        if (!ctx_.pause(polls) || ctx_.clock() - start < self_.grace) continue;
        if (ctx_.load_word(&self_.status->dead_peer) == peer_plus_one) break;
        ctx_.store_word(&self_.status->peer_in_buffers, peer_plus_one);
      }
      ctx_.acquire();  // pairs with the release before the peer's greeting or failure
    });
  }

  /// Blocks take turns with pieces of this size. `lane_bytes` is what a lane moves in one pass.
  [[nodiscard]] TUTTI_DEVICE std::uint64_t piece_for(std::uint64_t bytes, std::uint32_t lane_bytes) const {
    const std::uint32_t most = Ctx::kSerial ? self_.geometry.slots().bulk : lane_bytes * ctx_.lanes();
    return lesser(round_up(ceil_div(bytes, ctx_.blocks()), kLineBytes), most);
  }

  /// Each rank combines one slice of all inputs, and stores it in all outputs that want it.
  TUTTI_DEVICE void fold_own_slice() {
    const auto rank = static_cast<std::uint64_t>(self_.rank);
    const bool split = input_is_split(work_.kind);
    const std::uint64_t slice = round_up(ceil_div(work_.bytes, self_.ranks()), kLineBytes);
    const std::uint64_t begin = split ? 0 : lesser(rank * slice, work_.bytes);
    const std::uint64_t end = split ? work_.bytes : lesser(begin + slice, work_.bytes);
    const std::uint64_t part = split ? rank * work_.bytes : 0;
    const std::uint32_t heard = channel_.round() - 1;
    const std::uint64_t piece = piece_for(end - begin, self_.ranks() > 2 ? 32 : 64);
    TUTTI_NO_UNROLL
    for (std::uint64_t at = begin + ctx_.block() * piece; at < end; at += ctx_.blocks() * piece) {
      const std::uint32_t bytes = clip(at, static_cast<std::uint32_t>(piece), end);
      fold_aligned(
          ctx_, self_,
          Fold{.combine = {.sources = givers_of(work_, self_),
                           .own = work_.gives(self_.rank) ? work_.in + part + at : nullptr,
                           .out = work_.takes(self_.rank) ? work_.out + at : nullptr,
                           .targets = targets_of(work_, self_),
                           .bytes = bytes},
               .arithmetic = work_.arithmetic,
               .weights = channel_.weights(heard),
               .own_index = self_.rank,
               .inputs = inputs_,
               .input_offset = part + at,
               .outputs = outputs_,
               .target_offset = at},
          channel_.window + self_.geometry.bulk_slot(ctx_.block(), heard, Phase::kScatter, self_.rank));
      if (keeps_step()) ctx_.barrier();
    }
  }

  /// Over the deep pieces of two ranks, waves drift apart. That slows enough blocks to fill the memory's
  /// bandwidth, and helps fewer, which wait for its latency.
  [[nodiscard]] TUTTI_DEVICE bool keeps_step() const { return self_.ranks() == 2 && ctx_.blocks() > 32; }

  TUTTI_DEVICE void push_parts() {
    if (!work_.gives(self_.rank)) return;
    const std::uint64_t in_pitch = input_is_split(work_.kind) ? work_.bytes : 0;
    const std::uint64_t part = output_is_split(work_.kind) ? self_.rank * work_.bytes : 0;
    const std::uint64_t piece = piece_for(work_.bytes, 128);
    const Ranks targets =
        only_root_takes(work_.kind) ? Ranks{work_.root, 1} : Ranks{self_.rank, self_.ranks()};
    TUTTI_NO_UNROLL
    for (std::uint64_t at = ctx_.block() * piece; at < work_.bytes; at += ctx_.blocks() * piece) {
      const std::uint32_t bytes = clip(at, static_cast<std::uint32_t>(piece), work_.bytes);
      for_each_rank(ctx_, self_, targets, [&](int to, Crew crew) TUTTI_INLINE {
        std::byte* out = (to == self_.rank ? work_.out : outputs_[to]) + part + at;
        const std::byte* from = work_.in + to * in_pitch + at;
        if (from != out) copy_anywhere<Place::kCaller, Place::kWindow, 8>(ctx_, crew, out, {from, bytes});
      });
    }
  }

  Channel<Ctx>& channel_;
  Ctx& ctx_;
  const Endpoint& self_;
  const Work& work_;
  std::byte** inputs_;  ///< by rank, as this rank sees them
  std::byte** outputs_;
};

}  // namespace tutti
