#include "topology/export_file.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "support/error.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace tutti::topology {
namespace {

constexpr std::size_t kMaxExportBytes = 16 * kMiB;
constexpr unsigned kMaxOsIndex = 65535;  // Linux has at most 8192 CPUs

/// Reads incrementally up to a limit, because a pipe has no size and a device file may never end.
std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  std::array<char, 16 * kKiB> piece{};
  while (file && contents.size() <= kMaxExportBytes) {
    file.read(piece.data(), piece.size());
    contents.append(piece.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (contents.size() > kMaxExportBytes) reject_export(path, "is longer than 16 MiB");
  if (!file.eof()) fail_system(fmt::format("read the topology file {}", path));
  return contents;
}

/// hwloc writes ASCII. Removes the byte order marks, UTF-16 zeros and CR line ends that
/// editors and shells add.
void restore_ascii(std::string& text) {
  const bool wide = text.find(std::string_view("<\0t\0o\0p\0", 8)) != std::string::npos;
  std::erase_if(text, [&](unsigned char c) { return c > 0x7f || (wide && c == 0); });
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::erase(text, '\r');
}

/// The value of an attribute, and the rest of the tag after it. Empty if the tag has no such attribute.
std::string_view attribute_onwards(std::string_view tag, std::string_view name) {
  for (std::size_t at = 1; (at = tag.find(name, at)) != std::string_view::npos; ++at) {
    if (!trim(tag.substr(at - 1, 1)).empty()) continue;
    const std::size_t quote = tag.find_first_of("\"'", at);
    return quote == std::string_view::npos ? "" : tag.substr(quote + 1);
  }
  return "";
}

/// What in an object's tag would harm hwloc, or nothing. It crashes on a cpuset or nodeset without the
/// matching complete_ attribute, and allocates a bit for each index up to that of a CPU or NUMA node.
std::string flaw_of_object(std::string_view tag) {
  for (const std::string set : {"cpuset", "nodeset"}) {
    if (tag.find(set) != std::string_view::npos && tag.find("complete_" + set) == std::string_view::npos)
      return "no complete_" + set;
  }
  const std::string type = lower_case(attribute_onwards(tag, "type").substr(0, 2));
  const std::string index(attribute_onwards(tag, "os_index").substr(0, 64));
  const bool is_cpu_or_node = type == "pu" || type == "nu" || type == "no";  // PU, NUMANode or Node
  if (is_cpu_or_node && std::strtoull(index.c_str(), nullptr, 10) > kMaxOsIndex)
    return fmt::format("an os_index above {}", kMaxOsIndex);
  return "";
}

void check_objects(const std::string& path, std::string_view text) {
  for (std::size_t at = 0; (at = text.find("<object", at)) != std::string_view::npos; ++at) {
    const std::string flaw = flaw_of_object(text.substr(at, text.find_first_of("<>", at + 1) - at));
    if (flaw.empty()) continue;
    const auto line = 1 + std::ranges::count(text.substr(0, at), '\n');
    reject_export(path, fmt::format("is damaged: the object on line {} has {}", line, flaw));
  }
}

}  // namespace

void reject_export(std::string_view path, std::string_view flaw) {
  fail(ncclInvalidArgument, "the topology file {} {}", path, flaw);
}

std::string read_export(const std::string& path) {
  std::string text = contents_of(path);
  if (trim(text).empty()) reject_export(path, "is empty");
  restore_ascii(text);

  constexpr std::string_view kStart = "<topology";
  constexpr std::string_view kEnd = "</topology>";
  const std::size_t start = text.find(kStart);
  if (start == std::string::npos) {
    const bool nccls = text.find("<system") != std::string::npos;
    reject_export(path, fmt::format("is not hwloc's XML{}; `lstopo FILE.xml` writes that",
                                    nccls ? " but that of NCCL_TOPO_FILE" : ""));
  }
  const std::size_t end = text.find(kEnd, start);
  if (end == std::string::npos) reject_export(path, "is cut short: it lacks </topology>");
  if (text.find(kStart, end) != std::string::npos) reject_export(path, "holds more than one machine");
  check_objects(path, text);
  return text.substr(start, end + kEnd.size() - start);
}

}  // namespace tutti::topology
