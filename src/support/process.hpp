// The identity of this process and its host, and other queries of the operating system.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

std::string host_name();

/// Equal for all processes under one running kernel, even if their containers have different host names.
std::uint64_t machine_identity();

/// Tells the calling thread's namespace of a `kind` such as "net" from the others on its machine. Never 0.
std::uint32_t namespace_identity(std::string_view kind);

/// Equal for the threads of one process. The pid alone would not do: pids repeat across containers.
std::uint64_t process_identity();

/// From the kernel's random generator, so suitable for secrets.
std::uint64_t random_word();

/// Raises the soft limit on open file descriptors to the hard limit.
void lift_descriptor_limit();

}  // namespace tutti
