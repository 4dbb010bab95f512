// The execution context in which the algorithms run on the simulated GPU.
#include <numeric>

#include "kernels/dispatch_fusion.hpp"
#include "kernels/dispatch_norm.hpp"
#include "simulator/scheduler.hpp"

namespace tutti::test {
namespace {

template <int kKnownRanks>
class SimulatedContext {
 public:
  using Pack = std::array<std::uint32_t, 4>;
  static constexpr std::size_t kPackAlignment = sizeof(Pack);
  static constexpr std::uint32_t kWarpSize = 2;
  static constexpr bool kSingleThread = false;
  static constexpr bool kCanTrace = true;
  static constexpr int kRanks = kKnownRanks;

  SimulatedContext(Scheduler& scheduler, Thread& thread) : scheduler_(scheduler), thread_(thread) {}

  [[nodiscard]] std::uint32_t thread() const { return thread_.index; }
  [[nodiscard]] std::uint32_t threads() const { return thread_.block->grid.threads; }
  [[nodiscard]] std::uint32_t block() const { return thread_.block->index; }
  [[nodiscard]] std::uint32_t blocks() const { return thread_.block->grid.blocks; }
  static constexpr int log2(std::uint32_t value) { return 31 - std::countl_zero(value); }

  void barrier() {
    if (scheduler_.flaw() != Flaw::kNoBarrier) any(false);
  }
  bool any(bool vote) { return scheduler_.barrier(thread_, vote); }
  /// A simulated block is so small that it is always one group.
  float group_reduce(float value, std::uint32_t /*group*/, auto combine) {
    auto& values = thread_.block->reduced;
    values.at(thread()) = value;
    any(false);
    const float total = std::accumulate(values.begin(), values.begin() + threads(), 0.0F, combine);
    any(false);
    return total;
  }
  void drain_and_barrier() { scheduler_.drain_and_barrier(thread_); }
  void release() { scheduler_.release(thread_); }
  static void acquire() {}

  // The two 8-byte halves of an LL line are loaded and stored separately.
  LlLine load_line(const std::byte* from) {
    scheduler_.check_alignment(from, sizeof(LlLine));
    return {load<CacheHint::kCached, std::uint64_t>(from), load<CacheHint::kCached, std::uint64_t>(from + 8)};
  }
  void store_line(std::byte* to, LlLine line) {
    scheduler_.check_alignment(to, sizeof line);
    scheduler_.maybe_yield(thread_);
    const auto bytes = std::as_bytes(std::span(&line, 1));
    Scheduler::send(thread_, to, bytes.first(8));
    Scheduler::send(thread_, to + 8, bytes.last(8));
  }
  void load_line_if(bool wanted, const std::byte* from, LlLine& line) {
    if (wanted) line = load_line(from);
  }
  void store_line_if(bool wanted, std::byte* to, LlLine line) {
    if (wanted) store_line(to, line);
  }

  static std::uint64_t load_word(const std::uint64_t* from) { return *from; }
  static void store_word(std::uint64_t* to, std::uint64_t word) { *to = word; }
  static std::uint64_t increment(std::uint64_t* word) { return (*word)++; }
  static void add(std::uint64_t* word, std::uint64_t value) { *word += value; }
  static void atomic_max(std::uint64_t* word, std::uint64_t value) { *word = std::max(*word, value); }

  template <CacheHint, class Unit>
  Unit load(const std::byte* from) {
    scheduler_.check_alignment(from, sizeof(Unit));
    scheduler_.maybe_yield(thread_);
    Unit unit;
    std::memcpy(&unit, from, sizeof unit);
    return unit;
  }
  template <CacheHint, class Unit>
  void store(std::byte* to, Unit unit) {
    scheduler_.check_alignment(to, sizeof unit);
    scheduler_.maybe_yield(thread_);
    if (scheduler_.is_remote(thread_, to)) {
      Scheduler::send(thread_, to, std::as_bytes(std::span(&unit, 1)));
    } else {
      std::memcpy(to, &unit, sizeof unit);
    }
  }

  static FloatPair widen_fp8_pair(const Minifloat& format, std::uint16_t codes) {
    return tutti::widen_fp8_pair(format, codes);
  }
  static std::uint16_t narrow_fp8_pair(const Minifloat& format, FloatPair values) {
    return tutti::narrow_fp8_pair(format, values);
  }
  static float widen_half(std::uint16_t code) { return half_format().widen(code); }
  static std::uint16_t narrow_half(float value) {
    return static_cast<std::uint16_t>(half_format().narrow(value));
  }
  static std::uint16_t narrow_bfloat16(float value) { return tutti::narrow_bfloat16(value); }

  static void launch_dependents() {}
  static void progress_proxy() {}

  bool pause(std::uint32_t polls) {
    scheduler_.yield(thread_);
    return polls % 4 == 0;
  }
  [[nodiscard]] std::uint64_t clock() const { return scheduler_.now(); }

 private:
  Scheduler& scheduler_;
  Thread& thread_;
};

/// Runs the launch as a specialized kernel would, but with a much lower minimum of threads. False if the
/// launch cannot be specialized.
template <int kRanks>
bool try_specialized(Scheduler& scheduler, Thread& thread, const DeviceComm& comm,
                     const SimulatedLaunch& launch) {
  const auto* collective = std::get_if<CollectiveLaunch>(&launch);
  if (collective == nullptr || comm.ranks() != kRanks || comm.trace.totals != nullptr ||
      collective->grid.threads < 2 * kRanks || !can_specialize(collective->work)) {
    return false;
  }
  SimulatedContext<kRanks> ctx(scheduler, thread);
  run_collective(ctx, comm, as_specialized(collective->work));
  return true;
}

}  // namespace

void run_thread(Scheduler& scheduler, Thread& thread, const DeviceComm& comm, const SimulatedLaunch& launch) {
  if (try_specialized<4>(scheduler, thread, comm, launch)) return;
  SimulatedContext<0> ctx(scheduler, thread);
  if (const auto* collective = std::get_if<CollectiveLaunch>(&launch)) {
    run_collective(ctx, comm, collective->work);
  } else if (const auto* fused = std::get_if<FusionLaunch>(&launch)) {
    if (comm.rank_map.hosts > 1) return run_routed_fusion(ctx, comm, fused->fusion);
    run_fusion(ctx, comm, fused->fusion);
  } else if (const auto* norm = std::get_if<AllReduceNormLaunch>(&launch)) {
    using Codec = Bfloat16Codec<SimulatedContext<0>>;
    if (family_of(norm->fused.work.variant) == KernelFamily::kLamport)
      return run_all_reduce_rms_norm<KernelFamily::kLamport, Codec>(ctx, comm, norm->fused);
    run_all_reduce_rms_norm<KernelFamily::kSimple, Codec>(ctx, comm, norm->fused);
  } else if (const auto pairs =
                 as_transfer_pairs(std::get<TransferLaunch>(launch).transfers, comm.layout.channels())) {
    run_transfer_pairs(ctx, comm, *pairs);
  } else {
    run_transfers(ctx, comm, std::get<TransferLaunch>(launch).transfers, thread.block->shared);
  }
}

}  // namespace tutti::test
