// Who and where this process is.
#pragma once

#include <cstdint>
#include <string>

namespace tutti {

std::string host_name();

/// Equal for processes under one running kernel, whatever their containers call the host.
std::uint64_t host_identity();

/// Equal for the threads of one process. Process ids alone repeat across containers.
std::uint64_t process_identity();

/// Whether the launcher that started this process says that its job is on several machines.
bool launched_across_machines();

/// From the kernel's generator: fit for secrets.
std::uint64_t random_word();

/// From the soft limit to the hard one.
void lift_descriptor_limit();

}  // namespace tutti
