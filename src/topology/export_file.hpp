// Reads and validates an hwloc XML export file.
#pragma once

#include <string>
#include <string_view>

namespace tutti::topology {

/// Returns only the <topology> element, as the plain ASCII that both of hwloc's parsers accept. Throws if the
/// file has no such element.
std::string read_export(const std::string& path);

/// Throws ncclInvalidArgument with the message "the topology file <path> <flaw>".
[[noreturn]] void reject_export(std::string_view path, std::string_view flaw);

}  // namespace tutti::topology
