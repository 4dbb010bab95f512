// Synchronises one block with the same block of every peer, during one collective.
//
// A channel runs a sequence of rounds, numbered alike on all ranks and across launches. In each round a rank
// sends every peer a RoundHeader with the call's signature, waits for the headers of all peers, and calls
// advance(). Staging slots are double-buffered: round r uses set r % 2 (layout/staging.hpp).
//
// Why staging is safe to reuse without credits. Round r + 2 overwrites the slots of round r, and:
//   1. a rank sends its header of round r + 1 only after its whole block has finished reading round r;
//   2. a rank writes for round r + 2 only after it has received every peer's header of round r + 1.
// This needs launches to run one at a time (launch/launch_order.hpp). Simple on a CPU uses only set 0
// (device/simple_protocol.hpp), and a fusion may skip a header (algorithms/fused/fused_ll.hpp).
//
// A wait that times out only marks its thread as failed. advance() then reports the timeout to the host and
// returns false in all threads of the block (device/waiter.hpp).
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/load_hints.hpp"
#include "device/reduce_copy.hpp"
#include "device/tracing.hpp"
#include "device/waiter.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

/// Whether a round header only carries its own fields, or also orders the plain stores before it.
enum class MemoryOrder : std::uint8_t { kRelaxed, kRelease, kAcquire };

/// The state that a block loads at the start of a launch.
struct BlockStartState {
  ChannelState state;
  std::uint64_t faulted;  ///< the value of DeviceComm::faulted
  std::byte* staging;     ///< this rank's staging buffer
};

/// Set `kFirstRead` if this is the kernel's first read of DeviceComm::faulted. No stale copy can be cached
/// then, so a GPU uses a plain load.
template <bool kFirstRead = false, Context Ctx>
TUTTI_DEVICE BlockStartState load_start_state(Ctx& ctx, const DeviceComm& comm) {
  return {comm.channels[ctx.block()],
          kFirstRead && !Ctx::kSingleThread ? *comm.faulted : ctx.load_word(comm.faulted),
          comm.staging[comm.rank]};
}

template <Context Ctx>
class Channel {
 public:
  TUTTI_DEVICE Channel(Ctx& context, const DeviceComm& device_comm, const Work& call, BlockStartState saved)
      : ctx(context),
        comm(device_comm),
        work(call),
        staging(saved.staging),
        waiter(context, device_comm, saved.faulted, call.signature),
        state_(saved.state),
        own_weight_(call.weight_address != nullptr ? load_bytes(call.weight_address, call.element_bytes)
                                                   : call.weight) {}

  /// The number of the round in progress, which is also the flag of its LL lines.
  [[nodiscard]] TUTTI_DEVICE std::uint32_t round() const { return state_.rounds + 1; }

  /// The number of the collective in progress among those on this channel, from 1.
  [[nodiscard]] TUTTI_DEVICE std::uint64_t call() const { return state_.calls + 1; }

  /// DeviceComm::inboxes. CPU ranks and specialized kernels always have a single staging buffer.
  [[nodiscard]] TUTTI_DEVICE Inboxes inboxes() const {
    return kSpecialized<Ctx> || Ctx::kSingleThread ? Inboxes{} : comm.inboxes;
  }
  /// The local address of what `peer` stores at `offset` in this rank's staging buffer.
  [[nodiscard]] TUTTI_DEVICE std::byte* inbox(int peer, std::uint32_t offset) const {
    return inboxes().from(peer, staging + offset);
  }

  /// The factors of a weighted sum. The headers of `header_round` must have arrived, followed by a barrier.
  [[nodiscard]] TUTTI_DEVICE Weights weights(std::uint32_t header_round) const {
    if (!work.arithmetic.weights_differ) return {.own = own_weight_};
    return {.own = own_weight_,
            .headers = staging + comm.layout.header(ctx.block(), header_round, 0),
            .pitch = comm.layout.ll_pitch(),
            .inboxes = inboxes()};
  }

  /// Divides the peers among the threads, and calls `body(peer)` for this thread's peers. The block's last
  /// threads get them, since small collectives leave those threads idle.
  template <class Body>
  TUTTI_DEVICE void for_each_assigned_peer(Body body) const {
    TUTTI_NO_UNROLL
    for (auto distance = static_cast<int>(ctx.threads() - ctx.thread()); distance < comm.ranks();
         distance += static_cast<int>(ctx.threads())) {
      body(comm.rank_after(distance));
      if (kSpecialized<Ctx>) break;
    }
  }

  /// Sends this round's header to every peer, unless the thread has failed. With kRelease, the header also
  /// publishes the stores that the block made before its last drain_and_barrier(). `offer_bit` is 0 or
  /// kZeroCopyOfferBit.
  template <MemoryOrder kOrder>
  TUTTI_DEVICE void send_header(std::uint64_t offer_bit = 0) {
    for_each_assigned_peer([&](int peer) TUTTI_INLINE {
      std::byte* header = constant_entry<Ctx::kRanks>(comm.staging, peer) +
                          comm.layout.header(ctx.block(), round(), comm.rank);
      if (kOrder == MemoryOrder::kRelease) ctx.release();  // pairs with the acquire in wait_for_headers()
      if (waiter.failed()) return;
      ctx.store_line(header + offsetof(RoundHeader, weight_or_hash),
                     LlLine::of(work.arithmetic.weights_differ ? own_weight_ : work.fusion_hash, round()));
      ctx.store_line(header + offsetof(RoundHeader, signature),
                     LlLine::of(work.signature | offer_bit, round()));
    });
  }

  /// Waits for every peer's header of this round, and checks its signature. One thread polls each header; the
  /// rest of the block may rely on it only after the next barrier. For peers_disagreed_at_start(), it notes
  /// whether a peer's kZeroCopyOfferBit differs from `offer_bit`, and with `compares_hash` whether its fusion
  /// hash differs.
  template <MemoryOrder kOrder>
  TUTTI_DEVICE void wait_for_headers(std::uint64_t offer_bit = 0, bool compares_hash = false) {
    tracing::start_waiting(ctx, comm);
    for_each_assigned_peer([&](int peer) TUTTI_INLINE {
      const std::byte* header = inbox(peer, comm.layout.header(ctx.block(), round(), peer));
      std::uint64_t theirs = work.signature;
      waiter.wait([&] {
        const LlLine signature = ctx.load_line(header + offsetof(RoundHeader, signature));
        // In a specialized kernel weights never differ, so the line is needed only for the fusion hash.
        const LlLine weight_or_hash = kSpecialized<Ctx> && !compares_hash
                                          ? signature
                                          : ctx.load_line(header + offsetof(RoundHeader, weight_or_hash));
        if (!signature.has_flag(round()) || !weight_or_hash.has_flag(round())) return peer;
        theirs = signature.payload() & ~kZeroCopyOfferBit;
        offer_or_hash_differs_ = offer_or_hash_differs_ ||
                                 (signature.payload() & kZeroCopyOfferBit) != offer_bit ||
                                 (compares_hash && weight_or_hash.payload() != work.fusion_hash);
        // Only block 0 reports a mismatch: it takes part in every call, so it knows the call's number. Other
        // blocks keep waiting until they see its fault.
        return theirs == work.signature || ctx.block() == 0 ? kNoRank : peer;
      });
      if (theirs != work.signature && !waiter.failed()) {
        waiter.report(Fault::kCallMismatch, peer, work.signature, theirs);
      }
      if (kOrder == MemoryOrder::kAcquire) ctx.acquire();  // pairs with the release in send_header()
    });
    tracing::stop_waiting(ctx, comm);
  }

  /// Ends the round, at a block barrier. False if the collective has failed.
  [[nodiscard]] TUTTI_DEVICE bool advance() {
    if (!waiter.report_and_sync()) return false;
    if (needs_scrub()) scrub();
    ++state_.rounds;
    return true;
  }

  /// Whether the ranks disagreed on zero copy or on the fusion hash in the collective's first headers. The
  /// first use of this function is a block barrier; later ones return false.
  [[nodiscard]] TUTTI_DEVICE bool peers_disagreed_at_start() {
    if (!in_first_round_) return false;
    in_first_round_ = false;
    return ctx.any(offer_or_hash_differs_);
  }

  /// Counts `calls` collectives as completed and saves the state for the next launch. Thread 0 can overwrite
  /// the saved state safely: all threads loaded it before the barrier that ended a round.
  TUTTI_DEVICE void commit(int calls = 1) {
    state_.calls += static_cast<std::uint64_t>(calls);
    if (ctx.thread() == 0 && !waiter.failed())
      comm.channels[ctx.block()] = {
          .rounds = state_.rounds, .done_by_zero_copy = false, .calls = state_.calls};
  }
  /// A block barrier. If all threads are `done`, none has failed and no scrub is due, ends the round and the
  /// call and returns true. The state is stored either way, changed or not, so that no branch is needed.
  [[nodiscard]] TUTTI_DEVICE bool try_commit(bool done) {
    const int ended = ctx.any(!done || waiter.failed() || needs_scrub()) ? 0 : 1;
    state_.rounds += ended;
    commit(ended);
    return ended != 0;
  }
  /// Like commit(), but increments the call count in memory, for a kernel with no register to spare.
  TUTTI_DEVICE void commit_and_count_in_memory() { save(/*done_by_zero_copy=*/false, /*calls=*/1); }
  /// Saves the state, with `done` as the next kernel's done_by_zero_copy(). That kernel runs the collective
  /// if `done` is false, and counts it in either case.
  TUTTI_DEVICE void leave_to_next_kernel(bool done) { save(done, /*calls=*/0); }
  [[nodiscard]] TUTTI_DEVICE bool done_by_zero_copy() const { return state_.done_by_zero_copy; }

  Ctx& ctx;
  const DeviceComm& comm;
  const Work& work;
  std::byte* const staging;  ///< this rank's staging buffer
  Waiter<Ctx> waiter;

 private:
  static constexpr std::uint32_t kScrubPeriod = 1U << 30;  ///< in rounds; see scrub()

  [[nodiscard]] TUTTI_DEVICE bool needs_scrub() const { return (round() + 2) % kScrubPeriod < 2; }

  TUTTI_DEVICE void save(bool done_by_zero_copy, int calls) {
    if (ctx.thread() != 0 || waiter.failed()) return;
    ChannelState& saved = comm.channels[ctx.block()];
    saved = {state_.rounds, done_by_zero_copy, saved.calls + static_cast<std::uint64_t>(calls)};
  }

  /// Flags are 32 bits, so an LL line that is not overwritten for 2^32 rounds would look new again. Every
  /// kScrubPeriod rounds, in two consecutive rounds (one for each set of slots), a rank therefore overwrites
  /// the slots that it has just read with the flag of the round that is ending.
  TUTTI_DEVICE void scrub() {
    const std::uint32_t bytes = 2 * comm.layout.slots().ll;
    TUTTI_NO_UNROLL
    for (int slot = 0; slot < 2 * comm.ranks(); ++slot) {
      const auto slot_kind = static_cast<SlotKind>(slot % 2);
      std::byte* lines = inbox(slot / 2, comm.layout.ll_slot(ctx.block(), round(), slot_kind, slot / 2));
      TUTTI_NO_UNROLL
      for (std::size_t at = ctx.thread() * sizeof(LlLine); at < bytes; at += ctx.threads() * sizeof(LlLine)) {
        ctx.store_line(lines + at, LlLine::of(0, round()));
      }
    }
    ctx.release();  // orders the scrub before our next header, after which peers may write these slots
    ctx.barrier();
  }

  ChannelState state_;
  std::uint64_t own_weight_;            ///< this rank's factor in a PreMulSum or an average
  bool in_first_round_ = true;          ///< cleared by peers_disagreed_at_start()
  bool offer_or_hash_differs_ = false;  ///< in a header that this thread has read
};

}  // namespace tutti
