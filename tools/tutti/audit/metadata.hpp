// The MessagePack note in which a code object describes its kernels.
#pragma once

#include <string>
#include <vector>

#include "audit/bytes.hpp"
#include "audit/kernel.hpp"
#include "audit/limits.hpp"

namespace tutti::audit {

/// Appends the note's kernels to those found so far, and returns their target.
std::string read_metadata(Bytes note, const Limits& limits, std::vector<Kernel>& kernels);

}  // namespace tutti::audit
