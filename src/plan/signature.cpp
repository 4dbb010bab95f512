#include "plan/signature.hpp"

#include <fmt/core.h>

namespace tutti {

std::string describe_signature(std::uint64_t signature) {
  const Kind kind = kind_in(signature);
  std::string text = fmt::format("{}(count {}, {}", name_of(kind), signature >> 23,
                                 kDataTypes.at((signature >> 3) % 16).name);
  if (reduces(kind)) text += fmt::format(", {}", kOperatorNames.at((signature >> 7) % 8));
  const std::uint64_t root = (signature >> 10) % kMaxRanks;
  if (has_root(kind)) return text + fmt::format(", root {})", root);
  if (root % 128 != 0) text += fmt::format(", blocks {}", root % 128);
  if (root / 128 != 0) text += ", LayerNorm";
  return text + ")";
}

}  // namespace tutti
