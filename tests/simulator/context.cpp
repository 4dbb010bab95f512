#include "kernels/dispatch_fusion.hpp"
#include "simulator/scheduler.hpp"

namespace tutti::test {
namespace {

template <int kKnownRanks>
class SimulatedContext {
 public:
  using Pack = std::array<std::uint32_t, 4>;
  static constexpr std::size_t kPackAlignment = sizeof(Pack);
  static constexpr std::uint32_t kTeam = 2;
  static constexpr bool kSerial = false;
  static constexpr bool kCanTrace = true;
  static constexpr int kRanks = kKnownRanks;

  SimulatedContext(Scheduler& scheduler, Lane& lane) : scheduler_(scheduler), lane_(lane) {}

  [[nodiscard]] std::uint32_t lane() const { return lane_.index; }
  [[nodiscard]] std::uint32_t lanes() const { return lane_.block->grid.lanes; }
  [[nodiscard]] std::uint32_t block() const { return lane_.block->index; }
  [[nodiscard]] std::uint32_t blocks() const { return lane_.block->grid.blocks; }
  static int log2(std::uint32_t value) { return 31 - std::countl_zero(value); }

  void barrier() {
    if (scheduler_.flaw() != Flaw::kNoBarrier) any(false);
  }
  bool any(bool vote) { return scheduler_.barrier(lane_, vote); }
  void flush() { scheduler_.flush(lane_); }
  void release() { scheduler_.release(lane_); }
  static void acquire() {}

  // The halves travel apart.
  Packets load_packets(const std::byte* from) {
    scheduler_.check_alignment(from, sizeof(Packets));
    return {load<Place::kWindow, std::uint64_t>(from), load<Place::kWindow, std::uint64_t>(from + 8)};
  }
  void store_packets(std::byte* to, Packets packets) {
    scheduler_.check_alignment(to, sizeof packets);
    scheduler_.maybe_yield(lane_);
    const auto bytes = std::as_bytes(std::span(&packets, 1));
    Scheduler::send(lane_, to, bytes.first(8));
    Scheduler::send(lane_, to + 8, bytes.last(8));
  }
  void load_packets_if(bool wanted, const std::byte* from, Packets& packets) {
    if (wanted) packets = load_packets(from);
  }
  void store_packets_if(bool wanted, std::byte* to, Packets packets) {
    if (wanted) store_packets(to, packets);
  }

  static std::uint64_t load_word(const std::uint64_t* from) { return *from; }
  static void store_word(std::uint64_t* to, std::uint64_t word) { *to = word; }
  static std::uint64_t increment(std::uint64_t* word) { return (*word)++; }
  static void add(std::uint64_t* word, std::uint64_t value) { *word += value; }
  static void raise(std::uint64_t* word, std::uint64_t value) { *word = std::max(*word, value); }

  template <Place, class Unit>
  Unit load(const std::byte* from) {
    scheduler_.check_alignment(from, sizeof(Unit));
    scheduler_.maybe_yield(lane_);
    Unit unit;
    std::memcpy(&unit, from, sizeof unit);
    return unit;
  }
  template <Place, class Unit>
  void store(std::byte* to, Unit unit) {
    scheduler_.check_alignment(to, sizeof unit);
    scheduler_.maybe_yield(lane_);
    if (scheduler_.is_remote(lane_, to)) {
      Scheduler::send(lane_, to, std::as_bytes(std::span(&unit, 1)));
    } else {
      std::memcpy(to, &unit, sizeof unit);
    }
  }

  static float widen_half(std::uint16_t code) { return half_format().widen(code); }
  static std::uint16_t narrow_half(float value) {
    return static_cast<std::uint16_t>(half_format().narrow(value));
  }
  static std::uint16_t narrow_bfloat16(float value) { return tutti::narrow_bfloat16(value); }

  static void nudge_proxy() {}

  bool pause(std::uint32_t polls) {
    scheduler_.yield(lane_);
    return polls % 4 == 0;
  }
  [[nodiscard]] std::uint64_t clock() const { return scheduler_.now(); }

 private:
  Scheduler& scheduler_;
  Lane& lane_;
};

/// As a GPU's kernels for the common case, though here far fewer lanes make two waves. False if it is not
/// one.
template <int kRanks>
bool try_common(Scheduler& scheduler, Lane& lane, const Endpoint& self, const SimulatedLaunch& launch) {
  const auto* collective = std::get_if<CollectiveLaunch>(&launch);
  if (collective == nullptr || self.ranks() != kRanks || self.trace.tally != nullptr ||
      collective->grid.lanes < 2 * kRanks || !is_common(collective->work)) {
    return false;
  }
  SimulatedContext<kRanks> ctx(scheduler, lane);
  run_collective(ctx, self, as_common(collective->work));
  return true;
}

}  // namespace

void run_lane(Scheduler& scheduler, Lane& lane, const Endpoint& self, const SimulatedLaunch& launch) {
  if (try_common<4>(scheduler, lane, self, launch)) return;
  SimulatedContext<0> ctx(scheduler, lane);
  if (const auto* collective = std::get_if<CollectiveLaunch>(&launch)) {
    run_collective(ctx, self, collective->work);
  } else if (const auto* fused = std::get_if<FusionLaunch>(&launch)) {
    run_fusion(ctx, self, fused->fusion);
  } else if (const auto exchange = as_exchange(std::get<TransferLaunch>(launch).transfers)) {
    run_exchange(ctx, self, *exchange);
  } else {
    run_transfers(ctx, self, std::get<TransferLaunch>(launch).transfers, lane.block->shared);
  }
}

}  // namespace tutti::test
