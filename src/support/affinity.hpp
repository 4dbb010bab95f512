// NUMA and CPU affinity, to keep memory and threads near a device. Failures are ignored.
#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <span>

namespace tutti {

/// Pages of `memory` that are not yet touched will be allocated on `numa_node` while it has room.
void prefer_numa_node(std::span<std::byte> memory, std::optional<int> numa_node);

/// The CPUs on which the process's main thread may run.
std::set<int> allowed_cpus();

/// Binds the calling thread, unless `cpus` is empty.
void bind_thread(const std::set<int>& cpus);

}  // namespace tutti
