#include "audit/bundle.hpp"

#include <algorithm>

namespace tutti::audit {

Bundle read_bundle(Bytes bytes, const Limits& limits) {
  if (!is_bundle(bytes)) refuse("truncated or damaged: no offload bundle begins where one should");
  Reader header(bytes, "a bundle's header", kBundleMagic.size());
  const auto count = header.take<std::uint64_t>();
  if (count > limits.entries) refuse("a bundle's {} entries exceed the limit of {}", count, limits.entries);

  Bundle bundle;
  std::uint64_t covered = 0;
  for (std::uint64_t index = 0; index < count; ++index) {
    const auto offset = header.take<std::uint64_t>();
    const auto size = header.take<std::uint64_t>();
    const Bytes id = header.take(header.take<std::uint64_t>());
    bundle.entries.push_back({text_of(id), slice(bytes, offset, size, "a bundle's entry")});
    bundle.extent = std::max(bundle.extent, offset + size);
    covered += size;
  }
  bundle.extent = std::max(bundle.extent, header.offset());
  if (covered > bundle.extent) refuse("damaged: a bundle's entries overlap");
  return bundle;
}

}  // namespace tutti::audit
