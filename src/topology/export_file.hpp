// The file that holds an hwloc XML export.
#pragma once

#include <string>
#include <string_view>

namespace tutti::topology {

/// The <topology> element alone, in the plain ASCII that both of hwloc's parsers take. Throws if there is
/// none.
std::string read_export(const std::string& path);

/// Throws ncclInvalidArgument. `flaw` continues a sentence about the file.
[[noreturn]] void reject_export(std::string_view path, std::string_view flaw);

}  // namespace tutti::topology
