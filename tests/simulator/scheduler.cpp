#include "simulator/scheduler.hpp"

#include <algorithm>

#include "plan/fifos.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kStackBytes = std::size_t{64} * 1024;
constexpr std::uint64_t kMaxSteps = 20'000'000;

thread_local Thread* entering = nullptr;

void deliver(const Block::Store& store) { std::memcpy(store.to, store.data.data(), store.size); }

}  // namespace

Simulator::Simulator(const MachineModel& machine, std::uint64_t seed, Flaw flaw)
    : seed_(seed),
      flaw_(flaw),
      ranks_(static_cast<std::size_t>(machine.base_layout.ranks())),
      staging_(ranks_.size()) {
  const StagingLayout& layout = machine.base_layout;
  MachineModel one_host = machine;
  one_host.placement = Placement(layout.ranks());
  for (int number = 0; number < layout.ranks(); ++number) {
    SimulatedRank& own = rank(number);
    own.staging.resize(machine.neighbour_layout().staging_bytes() / sizeof(LlLine));
    own.channels.resize(layout.channels());
    own.fifo_states.resize(layout.channels() * ranks_.size() * 2);
    staging_[number] = reinterpret_cast<std::byte*>(own.staging.data());
    own.backlog.resize(backlog_bytes(machine, 1024));
    own.registrations.resize(ranks_.size());
    own.registrations.push_back(1);
    own.peer_buffers.resize(own.fifo_states.size());
    own.rank_map = machine.placement.table(number);
    own.weights.resize(layout.channels() * ranks_.size());
    own.bounce_buffer.resize(std::size_t{layout.channels()} * layout.slots().fifo / sizeof(LlLine));
    own.fusion_state.resize(layout.channels());
    own.lookup_status.resize(layout.channels());
    own.buffers.push_back(std::as_bytes(std::span(own.staging)));
    own.device_comm = {.staging = staging_.data(),
                       .channels = own.channels.data(),
                       .faulted = &own.faulted,
                       .block_counts = &own.counts,
                       .rank = number,
                       .layout = layout,
                       .fifo_states = own.fifo_states.data(),
                       .status = &own.status,
                       .has_host_table = (seed + number) % 2 == 0,
                       .stages_on_host = machine.interconnect == Interconnect::kHostStaged,
                       .registrations = own.registrations.data(),
                       .peer_buffers = own.peer_buffers.data(),
                       .fusion_state = own.fusion_state.data(),
                       .lookup_status = own.lookup_status.data(),
                       .rank_map = machine.placement.rank_map(number, own.rank_map.data()),
                       .source_weights = own.weights.data(),
                       .bounce_buffer = reinterpret_cast<std::byte*>(own.bounce_buffer.data())};
  }
  for (SimulatedRank& own : ranks_) {
    own.fifo_ends = fill_fifo_ends(one_host, own.device_comm.rank, staging_);
    own.device_comm.fifo_ends = own.fifo_ends.data();
    own.proxy_fifo.arrived = &own.arrived;
    own.device_comm.proxy_fifos = &own.proxy_fifo;
  }
}

bool Simulator::run() { return Scheduler(ranks_, seed_, flaw_).run(); }

Scheduler::Scheduler(std::span<SimulatedRank> ranks, std::uint64_t seed, Flaw flaw)
    : ranks_(ranks), random_(seed), flaw_(flaw), devices_(ranks.size()) {}

void Scheduler::enter() {
  Thread& thread = *entering;
  thread.body(thread);
  thread.done = true;
}

bool Scheduler::start_next_launch(int rank) {
  Device& device = devices_[rank];
  const SimulatedRank& own = ranks_[rank];
  device.blocks.clear();
  if (device.next_launch == own.launches.size()) return false;
  const SimulatedLaunch& launch = own.launches[device.next_launch++];
  const Grid grid = std::visit([](const auto& either) { return either.grid; }, launch);
  for (std::uint32_t index = 0; index < grid.blocks * grid.threads; ++index) {
    if (index % grid.threads == 0)
      device.blocks.push_back(
          {.rank = rank, .index = index / grid.threads, .grid = grid, .running = grid.threads});
    Thread& thread = *device.threads.emplace_back(
        std::make_unique<Thread>(Thread{&device.blocks.back(), index % grid.threads}));
    thread.body = [this, &own, &launch](Thread& self) { run_thread(*this, self, own.device_comm, launch); };
    thread.stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.get(), 0, kStackBytes};
    thread.context.uc_link = &main_;
    makecontext(&thread.context, enter, 0);
  }
  return true;
}

bool Scheduler::run() {
  std::vector<int> active;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (start_next_launch(rank)) active.push_back(rank);
  }
  while (!active.empty() && steps_ < kMaxSteps) {
    // One rank runs alone for a burst of steps: usually short, sometimes long enough to get rounds ahead.
    const int rank = active[random_() % active.size()];
    const std::uint64_t burst = 1 + random_() % (random_() % 16 == 0 ? 300 : 8);
    Device& device = devices_[rank];
    for (std::uint64_t i = 0; i < burst && !device.threads.empty(); ++i) step(device);
    if (device.threads.empty() && !start_next_launch(rank)) std::erase(active, rank);
  }
  return active.empty() && !misaligned_;
}

void Scheduler::step(Device& device) {
  ++steps_;
  const auto chosen = device.threads.begin() + static_cast<std::ptrdiff_t>(random_() % device.threads.size());
  Thread& thread = **chosen;
  Block& block = *thread.block;
  if (random_() % 2 == 0) deliver_one(block);
  if (thread.barriers > block.barriers) return;

  entering = &thread;
  swapcontext(&main_, &thread.context);
  if (!thread.done) return;
  if (--block.running == 0) std::ranges::for_each(block.in_flight, deliver);
  if (block.running == 0) block.in_flight.clear();
  device.threads.erase(chosen);
}

void Scheduler::deliver_one(Block& block) {
  if (block.in_flight.empty()) return;
  // Stores to one address keep their order.
  const std::byte* to = block.in_flight[random_() % block.in_flight.size()].to;
  const auto first = std::ranges::find(block.in_flight, to, &Block::Store::to);
  deliver(*first);
  block.in_flight.erase(first);
}

void Scheduler::yield(Thread& thread) { swapcontext(&thread.context, &main_); }

void Scheduler::maybe_yield(Thread& thread) {
  if (random_() % 4 == 0) yield(thread);
}

bool Scheduler::barrier(Thread& thread, bool vote) {
  Block& block = *thread.block;
  ++thread.barriers;
  block.votes = block.votes || vote;
  if (++block.arrived == block.grid.threads) {
    block.any_vote = std::exchange(block.votes, false);
    block.arrived = 0;
    ++block.barriers;
  }
  yield(thread);
  return block.any_vote;
}

void Scheduler::drain_and_barrier(Thread& thread) {
  for (Block::Store& store : thread.block->in_flight)
    store.drained |= store.thread == &thread && flaw_ != Flaw::kNoDrain;
  barrier(thread, false);
}

void Scheduler::release(const Thread& thread) {
  if (flaw_ == Flaw::kNoRelease) return;
  std::erase_if(thread.block->in_flight, [&](const Block::Store& store) {
    const bool covered = store.drained || store.thread == &thread;
    if (covered) deliver(store);
    return covered;
  });
}

void Scheduler::send(Thread& thread, std::byte* to, std::span<const std::byte> data) {
  Block::Store store{to, {}, data.size(), &thread, false};
  std::ranges::copy(data, store.data.begin());
  thread.block->in_flight.push_back(store);
}

void Scheduler::check_alignment(const std::byte* address, std::size_t size) {
  misaligned_ = misaligned_ || !is_aligned(address, size);
}

bool Scheduler::is_remote(const Thread& thread, const std::byte* address) const {
  return std::ranges::any_of(ranks_, [&](const SimulatedRank& rank) {
    return rank.device_comm.rank != thread.block->rank && std::ranges::any_of(rank.buffers, [&](auto buffer) {
             return std::less_equal{}(buffer.data(), address) &&
                    std::less{}(address, buffer.data() + buffer.size());
           });
  });
}

}  // namespace tutti::test
