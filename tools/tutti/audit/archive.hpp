// Static archives, as GNU ar and llvm-ar write them.
#pragma once

#include <vector>

#include "audit/bytes.hpp"

namespace tutti::audit {

bool is_archive(Bytes file);

/// The contents of every member.
std::vector<Bytes> read_archive(Bytes file);

}  // namespace tutti::audit
