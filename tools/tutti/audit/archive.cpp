#include "audit/archive.hpp"

#include <ar.h>

#include <charconv>

namespace tutti::audit {
namespace {

constexpr std::string_view kThinMagic = "!<thin>\n";

}  // namespace

bool is_archive(Bytes file) {
  return text_of(file).starts_with(ARMAG) || text_of(file).starts_with(kThinMagic);
}

std::vector<Bytes> read_archive(Bytes file) {
  if (text_of(file).starts_with(kThinMagic)) refuse("a thin archive only names its members; audit those");
  std::vector<Bytes> members;
  for (Reader reader(file, "a member of the archive", SARMAG); !reader.done(); reader.align(2)) {
    const auto header = reader.take<ar_hdr>();
    std::uint64_t size = 0;
    const auto parsed = std::from_chars(std::begin(header.ar_size), std::end(header.ar_size), size);
    if (parsed.ec != std::errc{} || text_of(header.ar_fmag) != ARFMAG) {
      refuse("damaged: the archive has no member's header at offset {}", reader.offset() - sizeof(header));
    }
    members.push_back(reader.take(size));
  }
  return members;
}

}  // namespace tutti::audit
