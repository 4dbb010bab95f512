#include "plan/signature.hpp"

#include <fmt/core.h>

namespace tutti {

std::string describe_signature(std::uint64_t signature) {
  const Kind kind = kind_in(signature);
  std::string text = fmt::format("{}(count {}, {}", name_of(kind), signature >> 23,
                                 kDataTypes.at((signature >> 3) % 16).name);
  if (reduces(kind)) text += fmt::format(", {}", kOperatorNames.at((signature >> 7) % 8));
  if (has_root(kind)) text += fmt::format(", root {}", (signature >> 10) % kMaxRanks);
  return text + ")";
}

}  // namespace tutti
