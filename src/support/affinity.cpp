#include "support/affinity.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

namespace tutti {

void prefer_numa_node(std::span<std::byte> memory, std::optional<int> numa_node) {
  constexpr std::size_t kBits = 8 * sizeof(unsigned long);
  if (!numa_node) return;
  std::vector<unsigned long> mask(*numa_node / kBits + 2);
  mask[*numa_node / kBits] = 1UL << (*numa_node % kBits);
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, mask.data(), mask.size() * kBits, 0);
}

std::set<int> allowed_cpus() {
  std::set<int> cpus;
  cpu_set_t mask{};
  if (sched_getaffinity(getpid(), sizeof mask, &mask) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.insert(cpu);
  }
  return cpus;
}

void bind_thread(const std::set<int>& cpus) {
  cpu_set_t mask{};
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  if (!cpus.empty()) sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace tutti
