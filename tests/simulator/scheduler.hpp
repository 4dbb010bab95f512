// The simulated GPU's threads, blocks and memory system.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <list>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "algorithms/p2p/send_receive.hpp"
#include "simulator/simulator.hpp"

namespace tutti::test {

class Scheduler;
struct Thread;

struct Block {
  /// A store that a thread has issued and that has not yet arrived.
  struct Store {
    std::byte* to;
    std::array<std::byte, 16> data;
    std::size_t size;
    const Thread* thread;
    bool drained;
  };

  int rank = 0;
  std::uint32_t index = 0;
  Grid grid;
  ProgressTable shared{};
  std::array<float, 8> reduced{};  ///< by thread, in group_reduce()
  std::vector<Store> in_flight{};
  std::uint32_t running = 0;
  std::uint32_t arrived = 0;   ///< at the barrier
  std::uint64_t barriers = 0;  ///< passed
  bool votes = false;
  bool any_vote = false;
};

/// A GPU thread, run as a fibre.
struct Thread {
  Block* block = nullptr;
  std::uint32_t index = 0;
  std::uint64_t barriers = 0;  ///< reached; it waits while the block has passed fewer
  bool done = false;
  std::function<void(Thread&)> body{};
  std::unique_ptr<std::byte[]> stack{};
  ucontext_t context{};
};

class Scheduler {
 public:
  Scheduler(std::span<SimulatedRank> ranks, std::uint64_t seed, Flaw flaw);

  [[nodiscard]] bool run();

  // Called by the simulated threads.
  void yield(Thread& thread);
  void maybe_yield(Thread& thread);
  bool barrier(Thread& thread, bool vote);
  void drain_and_barrier(Thread& thread);
  void release(const Thread& thread);
  static void send(Thread& thread, std::byte* to, std::span<const std::byte> data);
  void check_alignment(const std::byte* address, std::size_t size);
  [[nodiscard]] bool is_remote(const Thread& thread, const std::byte* address) const;
  [[nodiscard]] std::uint64_t now() const { return steps_; }
  [[nodiscard]] Flaw flaw() const { return flaw_; }

 private:
  struct Device {
    std::size_t next_launch = 0;
    std::list<Block> blocks;
    std::vector<std::unique_ptr<Thread>> threads;
  };

  static void enter();
  bool start_next_launch(int rank);
  void step(Device& device);
  void deliver_one(Block& block);

  std::span<SimulatedRank> ranks_;
  std::mt19937_64 random_;
  Flaw flaw_;
  std::vector<Device> devices_;
  ucontext_t main_{};
  std::uint64_t steps_ = 0;
  bool misaligned_ = false;
};

/// Runs one thread of a launch. Defined in context.cpp, the only file that instantiates the algorithms.
void run_thread(Scheduler& scheduler, Thread& thread, const DeviceComm& comm, const SimulatedLaunch& launch);

}  // namespace tutti::test
