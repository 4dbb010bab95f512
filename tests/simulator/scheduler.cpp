#include "simulator/scheduler.hpp"

#include <algorithm>

#include "plan/fifos.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kStackBytes = std::size_t{64} * 1024;
constexpr std::uint64_t kMostSteps = 20'000'000;

thread_local Lane* entering = nullptr;

void deliver(const Block::Store& store) { std::memcpy(store.to, store.data.data(), store.size); }

}  // namespace

Simulator::Simulator(const Machine& machine, std::uint64_t seed, Flaw flaw)
    : seed_(seed),
      flaw_(flaw),
      ranks_(static_cast<std::size_t>(machine.geometry.ranks())),
      windows_(ranks_.size()) {
  const Geometry& geometry = machine.geometry;
  Machine one_host = machine;
  one_host.placement = Placement(geometry.ranks());
  for (int number = 0; number < geometry.ranks(); ++number) {
    SimulatedRank& own = rank(number);
    own.window.resize(machine.window().window_bytes() / sizeof(Packets));
    own.channels.resize(geometry.channels());
    own.pipes.resize(geometry.channels() * ranks_.size() * 2);
    windows_[number] = reinterpret_cast<std::byte*>(own.window.data());
    own.backlog.resize(backlog_bytes(machine, 1024));
    own.registrations.resize(ranks_.size());
    own.registrations.push_back(1);
    own.offered.resize(own.pipes.size());
    own.seating = machine.placement.table(number);
    own.weights.resize(geometry.channels() * ranks_.size());
    own.spare.resize(std::size_t{geometry.channels()} * geometry.slots().pipe / sizeof(Packets));
    own.verdicts.resize(geometry.channels());
    own.buffers.push_back(std::as_bytes(std::span(own.window)));
    own.endpoint = {.windows = windows_.data(),
                    .channels = own.channels.data(),
                    .faulted = &own.faulted,
                    .counts = &own.counts,
                    .rank = number,
                    .geometry = geometry,
                    .pipes = own.pipes.data(),
                    .status = &own.status,
                    .registrations = own.registrations.data(),
                    .offered = own.offered.data(),
                    .verdicts = own.verdicts.data(),
                    .seating = machine.placement.seating(number, own.seating.data()),
                    .weights = own.weights.data(),
                    .spare = reinterpret_cast<std::byte*>(own.spare.data())};
  }
  for (SimulatedRank& own : ranks_) {
    own.ends = lay_pipes(one_host, own.endpoint.rank, windows_);
    own.endpoint.ends = own.ends.data();
    own.mailbox.arrived = &own.arrived;
    own.endpoint.mailboxes = &own.mailbox;
  }
}

bool Simulator::run() { return Scheduler(ranks_, seed_, flaw_).run(); }

Scheduler::Scheduler(std::span<SimulatedRank> ranks, std::uint64_t seed, Flaw flaw)
    : ranks_(ranks), random_(seed), flaw_(flaw), devices_(ranks.size()) {}

void Scheduler::enter() {
  Lane& lane = *entering;
  lane.body(lane);
  lane.done = true;
}

bool Scheduler::start_next_launch(int rank) {
  Device& device = devices_[rank];
  const SimulatedRank& own = ranks_[rank];
  device.blocks.clear();
  if (device.next_launch == own.launches.size()) return false;
  const SimulatedLaunch& launch = own.launches[device.next_launch++];
  const Grid grid = std::visit([](const auto& either) { return either.grid; }, launch);
  for (std::uint32_t index = 0; index < grid.blocks * grid.lanes; ++index) {
    if (index % grid.lanes == 0)
      device.blocks.push_back(
          {.rank = rank, .index = index / grid.lanes, .grid = grid, .running = grid.lanes});
    Lane& lane =
        *device.lanes.emplace_back(std::make_unique<Lane>(Lane{&device.blocks.back(), index % grid.lanes}));
    lane.body = [this, &own, &launch](Lane& self) { run_lane(*this, self, own.endpoint, launch); };
    lane.stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
    getcontext(&lane.context);
    lane.context.uc_stack = {lane.stack.get(), 0, kStackBytes};
    lane.context.uc_link = &main_;
    makecontext(&lane.context, enter, 0);
  }
  return true;
}

bool Scheduler::run() {
  std::vector<int> active;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (start_next_launch(rank)) active.push_back(rank);
  }
  while (!active.empty() && steps_ < kMostSteps) {
    // One rank runs alone for a spell: usually short, now and then long enough to get rounds ahead.
    const int rank = active[random_() % active.size()];
    const std::uint64_t spell = 1 + random_() % (random_() % 16 == 0 ? 300 : 8);
    Device& device = devices_[rank];
    for (std::uint64_t i = 0; i < spell && !device.lanes.empty(); ++i) step(device);
    if (device.lanes.empty() && !start_next_launch(rank)) std::erase(active, rank);
  }
  return active.empty() && !misaligned_;
}

void Scheduler::step(Device& device) {
  ++steps_;
  const auto chosen = device.lanes.begin() + static_cast<std::ptrdiff_t>(random_() % device.lanes.size());
  Lane& lane = **chosen;
  Block& block = *lane.block;
  if (random_() % 2 == 0) deliver_one(block);
  if (lane.barriers > block.barriers) return;

  entering = &lane;
  swapcontext(&main_, &lane.context);
  if (!lane.done) return;
  if (--block.running == 0) std::ranges::for_each(block.in_flight, deliver);
  if (block.running == 0) block.in_flight.clear();
  device.lanes.erase(chosen);
}

void Scheduler::deliver_one(Block& block) {
  if (block.in_flight.empty()) return;
  // Stores to one address keep their order.
  const std::byte* to = block.in_flight[random_() % block.in_flight.size()].to;
  const auto first = std::ranges::find(block.in_flight, to, &Block::Store::to);
  deliver(*first);
  block.in_flight.erase(first);
}

void Scheduler::yield(Lane& lane) { swapcontext(&lane.context, &main_); }

void Scheduler::maybe_yield(Lane& lane) {
  if (random_() % 4 == 0) yield(lane);
}

bool Scheduler::barrier(Lane& lane, bool vote) {
  Block& block = *lane.block;
  ++lane.barriers;
  block.votes = block.votes || vote;
  if (++block.arrived == block.grid.lanes) {
    block.verdict = std::exchange(block.votes, false);
    block.arrived = 0;
    ++block.barriers;
  }
  yield(lane);
  return block.verdict;
}

void Scheduler::flush(Lane& lane) {
  for (Block::Store& store : lane.block->in_flight)
    store.flushed |= store.lane == &lane && flaw_ != Flaw::kNoFlush;
  barrier(lane, false);
}

void Scheduler::release(const Lane& lane) {
  if (flaw_ == Flaw::kNoRelease) return;
  std::erase_if(lane.block->in_flight, [&](const Block::Store& store) {
    const bool covered = store.flushed || store.lane == &lane;
    if (covered) deliver(store);
    return covered;
  });
}

void Scheduler::send(Lane& lane, std::byte* to, std::span<const std::byte> data) {
  Block::Store store{to, {}, data.size(), &lane, false};
  std::ranges::copy(data, store.data.begin());
  lane.block->in_flight.push_back(store);
}

void Scheduler::check_alignment(const std::byte* address, std::size_t size) {
  misaligned_ = misaligned_ || !is_aligned(address, size);
}

bool Scheduler::is_remote(const Lane& lane, const std::byte* address) const {
  return std::ranges::any_of(ranks_, [&](const SimulatedRank& rank) {
    return rank.endpoint.rank != lane.block->rank && std::ranges::any_of(rank.buffers, [&](auto buffer) {
             return std::less_equal{}(buffer.data(), address) &&
                    std::less{}(address, buffer.data() + buffer.size());
           });
  });
}

}  // namespace tutti::test
