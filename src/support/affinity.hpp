// Keeping memory and threads near a device. Where the system refuses, they stay where they are.
#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <span>

namespace tutti {

/// Pages that have yet to be touched will come from that NUMA node while it has room.
void prefer_node(std::span<std::byte> memory, std::optional<int> node);

/// Those on which the process's main thread may run.
std::set<int> allowed_cpus();

/// Binds the calling thread, unless `cpus` is empty.
void bind_thread(const std::set<int>& cpus);

}  // namespace tutti
