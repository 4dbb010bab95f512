// A block's conversation with the same block of every peer, during one collective.
//
// Time on a channel is a sequence of rounds, the same on all ranks. In each round every rank greets
// every other with the call's signature, and hears all their greetings. Slots alternate with the round.
//
// Why slots are safe to reuse: a rank greets in round r + 1 only when it has read all it wants of
// round r, and nobody writes for round r + 2, into the same slots, before hearing that greeting.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/reduce_copy.hpp"
#include "device/tracing.hpp"
#include "device/waiter.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

/// What earlier launches left for a block.
struct SavedState {
  ChannelState state;
  std::uint64_t faulted;
  std::byte* staging;
};

/// `kOnce` says that the kernel has not read it before, and so no cache has it from before a fault.
template <bool kOnce = false, Context Ctx>
TUTTI_DEVICE SavedState load_saved_state(Ctx& ctx, const DeviceComm& comm) {
  return {comm.channels[ctx.block()],
          kOnce && !Ctx::kSingleThread ? *comm.faulted : ctx.load_word(comm.faulted),
          comm.staging[comm.rank]};
}

template <Context Ctx>
class Channel {
 public:
  TUTTI_DEVICE Channel(Ctx& context, const DeviceComm& device_comm, const Work& call, SavedState saved)
      : ctx(context),
        comm(device_comm),
        work(call),
        staging(saved.staging),
        waiter(context, device_comm, saved.faulted, call.signature),
        state_(saved.state),
        weight_(call.weight_address != nullptr ? load_bytes(call.weight_address, call.element_bytes)
                                               : call.weight) {}

  /// The round in progress, which is also the flag that its packets carry.
  [[nodiscard]] TUTTI_DEVICE std::uint32_t round() const { return state_.rounds + 1; }

  /// The number of the collective in progress among those on this channel, from 1.
  [[nodiscard]] TUTTI_DEVICE std::uint64_t call() const { return state_.calls + 1; }

  /// CPUs, and ranks in the common case, have one window.
  [[nodiscard]] TUTTI_DEVICE Inboxes inboxes() const {
    return kSpecialized<Ctx> || Ctx::kSingleThread ? Inboxes{} : comm.inboxes;
  }
  /// Where the stores arrive that `peer` makes at `offset` in its mapping of this rank's window.
  [[nodiscard]] TUTTI_DEVICE std::byte* inbox(int peer, std::uint32_t offset) const {
    return inboxes().from(peer, staging + offset);
  }

  /// The factors of a weighted sum, given a round whose greetings the whole block has heard.
  [[nodiscard]] TUTTI_DEVICE Weights weights(std::uint32_t heard) const {
    if (!work.arithmetic.weights_differ) return {.own = weight_};
    return {.own = weight_,
            .headers = staging + comm.layout.header(ctx.block(), heard, 0),
            .pitch = comm.layout.ll_pitch(),
            .inboxes = inboxes()};
  }

  /// Calls `body(peer)` for the peers that fall to this lane. The last lanes get them, since small messages
  /// leave those idle.
  template <class Body>
  TUTTI_DEVICE void for_thread_peers(Body body) const {
    TUTTI_NO_UNROLL
    for (auto step = static_cast<int>(ctx.threads() - ctx.thread()); step < comm.ranks();
         step += static_cast<int>(ctx.threads())) {
      body(comm.rank_after(step));
      if (kSpecialized<Ctx>) break;
    }
  }

  /// `kRelease` makes the greeting a signal for the stores before the last flush().
  template <bool kRelease>
  TUTTI_DEVICE void send_header(std::uint64_t offering = 0) {
    for_thread_peers([&](int peer) TUTTI_INLINE {
      std::byte* header = comm.staging[peer] + comm.layout.header(ctx.block(), round(), comm.rank);
      if (kRelease) ctx.release();  // pairs with the acquire in wait_for_headers()
      if (waiter.failed()) return;
      ctx.store_line(header + offsetof(RoundHeader, weight),
                     LlLine::of(work.arithmetic.weights_differ ? weight_ : work.fusion_hash, round()));
      ctx.store_line(header + offsetof(RoundHeader, signature),
                     LlLine::of(work.signature | offering, round()));
    });
  }

  /// Each peer's greeting is heard by one lane; the others learn of it at the next barrier. With
  /// `compares_hash`, a peer whose terms differ counts as dissenting.
  template <bool kAcquire>
  TUTTI_DEVICE void wait_for_headers(std::uint64_t offering = 0, bool compares_hash = false) {
    tracing::start_waiting(ctx, comm);
    for_thread_peers([&](int peer) TUTTI_INLINE {
      const std::byte* header = inbox(peer, comm.layout.header(ctx.block(), round(), peer));
      std::uint64_t theirs = work.signature;
      waiter.wait([&] {
        const LlLine signature = ctx.load_line(header + offsetof(RoundHeader, signature));
        // In the common case it is no weight.
        const LlLine weight = kSpecialized<Ctx> && !compares_hash
                                  ? signature
                                  : ctx.load_line(header + offsetof(RoundHeader, weight));
        if (!signature.has_flag(round()) || !weight.has_flag(round())) return peer;
        theirs = signature.payload() & ~kOffering;
        dissent_ = dissent_ || (signature.payload() & kOffering) != offering ||
                   (compares_hash && weight.payload() != work.fusion_hash);
        // Channel 0 sees every mismatch and knows the call's number. The others wait for its verdict.
        return theirs == work.signature || ctx.block() == 0 ? kNoRank : peer;
      });
      if (theirs != work.signature && !waiter.failed()) {
        waiter.report(Fault::kCallMismatch, peer, work.signature, theirs);
      }
      if (kAcquire) ctx.acquire();  // pairs with the release in send_header()
    });
    tracing::stop_waiting(ctx, comm);
  }

  /// Ends the round, at a block barrier. False if the collective has failed.
  [[nodiscard]] TUTTI_DEVICE bool advance() {
    if (!waiter.sync_ok()) return false;
    if (needs_scrub()) scrub();
    ++state_.rounds;
    return true;
  }

  /// Whether the greetings just heard were the first, and the ranks did not all offer the same.
  [[nodiscard]] TUTTI_DEVICE bool must_restart() {
    if (!opening_) return false;
    opening_ = false;
    return ctx.any(dissent_);
  }

  /// Saves the state for the next launch. Every lane has read it by now: a round has ended in a barrier.
  TUTTI_DEVICE void close(int calls = 1) {
    state_.calls += static_cast<std::uint64_t>(calls);
    if (ctx.thread() == 0 && !waiter.failed())
      comm.channels[ctx.block()] = {state_.rounds, false, state_.calls};
  }
  /// Ends the round at a block barrier, and the call with it, if all lanes are `done` and there is nothing
  /// else to see to. It saves the state either way, which spares a jump.
  [[nodiscard]] TUTTI_DEVICE bool try_close(bool done) {
    const int ended = ctx.any(!done || waiter.failed() || needs_scrub()) ? 0 : 1;
    state_.rounds += ended;
    close(ended);
    return ended != 0;
  }
  /// As close(), for a kernel that has no register in which to keep the count of calls.
  TUTTI_DEVICE void close_and_count_in_memory() { save(false, 1); }
  /// The same, for a kernel that leaves the call to the next.
  TUTTI_DEVICE void leave_to_next_kernel(bool done) { save(done, 0); }
  [[nodiscard]] TUTTI_DEVICE bool done_by_zero_copy() const { return state_.done_by_zero_copy; }

  Ctx& ctx;
  const DeviceComm& comm;
  const Work& work;
  std::byte* const staging;  ///< this rank's own
  Waiter<Ctx> waiter;

 private:
  static constexpr std::uint32_t kScrubPeriod = 1U << 30;

  [[nodiscard]] TUTTI_DEVICE bool needs_scrub() const { return (round() + 2) % kScrubPeriod < 2; }

  TUTTI_DEVICE void save(bool done_by_zero_copy, int calls) {
    if (ctx.thread() != 0 || waiter.failed()) return;
    ChannelState& saved = comm.channels[ctx.block()];
    saved = {state_.rounds, done_by_zero_copy, saved.calls + static_cast<std::uint64_t>(calls)};
  }

  /// A packet that nothing has overwritten for 2^32 rounds would look new again. So, twice in a row and
  /// well before that, a rank stamps the slots that it has just read with a flag that is past.
  TUTTI_DEVICE void scrub() {
    const std::uint32_t bytes = 2 * comm.layout.slots().ll;
    TUTTI_NO_UNROLL
    for (int slot = 0; slot < 2 * comm.ranks(); ++slot) {
      const auto phase = static_cast<Phase>(slot % 2);
      std::byte* lines = inbox(slot / 2, comm.layout.ll_slot(ctx.block(), round(), phase, slot / 2));
      TUTTI_NO_UNROLL
      for (std::size_t at = ctx.thread() * sizeof(LlLine); at < bytes; at += ctx.threads() * sizeof(LlLine)) {
        ctx.store_line(lines + at, LlLine::of(0, round()));
      }
    }
    ctx.release();  // before our next greeting, after which peers may write here
    ctx.barrier();
  }

  ChannelState state_;
  std::uint64_t weight_;
  bool opening_ = true;
  bool dissent_ = false;  ///< this lane has heard an offer, or terms, unlike ours
};

}  // namespace tutti
