#include "plan/signature.hpp"

#include <fmt/core.h>

namespace tutti {

std::string describe_signature(std::uint64_t signature) {
  const Kind kind = kind_in(signature);
  const DataType& type = kDataTypes.at((signature >> 3) % 16);
  const std::uint64_t root = (signature >> 10) % kMaxRanks;
  const bool norm = !has_root(kind) && root / 128 != 0;
  const std::uint64_t count = (signature >> kCountShift) % (std::uint64_t{1} << (norm ? kNormCountBits : 40));
  std::string text = fmt::format("{}(count {}, {}", name_of(kind), count - 1, type.name);
  const std::uint64_t op = (signature >> 7) % 8;
  if (reduces(kind)) text += fmt::format(", {}", kOperatorNames.at(norm ? 0 : op));
  if (has_root(kind)) return text + fmt::format(", root {})", root);
  if (root % 128 != 0) text += fmt::format(", blocks {}", root % 128);
  if (!norm) return text + ")";
  const std::uint64_t units = root / 128 + 32 * (signature >> (kCountShift + kNormCountBits));
  const bool rms = static_cast<EpilogueKind>(op & ~kNormInFp8) == EpilogueKind::kRmsNorm;
  return text + fmt::format(", {} of {} columns{})", rms ? "RMSNorm" : "LayerNorm",
                            units * kNormRowUnit / type.bytes, (op & kNormInFp8) != 0 ? " in fp8" : "");
}

}  // namespace tutti
