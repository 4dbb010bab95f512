// Finds the kernels in a file. Each kind of container holds only the kinds after it in this list:
//
//   static archive, host ELF file, compressed bundle, bundle, code object
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "audit/bytes.hpp"
#include "audit/kernel.hpp"
#include "audit/limits.hpp"

namespace tutti::audit {

/// Called for each code object. `code_object` is valid only during the call.
using Observer = std::function<void(std::string_view target, Bytes code_object)>;

/// Every kernel, in the file's order. Throws a AuditError if there is none, or if any part cannot be read.
std::vector<Kernel> read_kernels(Bytes file, const Limits& limits = {}, const Observer& observer = {});

}  // namespace tutti::audit
