// Fuzzes the tuning file. An accepted file must be written and read again without a change.

#include "algorithms/variants.hpp"
#include "settings/tuning_file.hpp"
#include "support/error.hpp"
#include "target.hpp"

namespace tutti::fuzz {

std::vector<std::string> seeds() {
  const TuningRule rule{.kind = Kind::kAllReduce,
                        .min_bytes = 8,
                        .max_bytes = 4096,
                        .variant = Variant::kRing,
                        .grid = {4, 256}};
  return {format_tuning({"a GPU", {{{4, Interconnect::kGpuLinks, 32}, {{rule, 9.5, 8.25, 0.01}}}}})};
}

bool parse(std::string_view input) {
  Tuning tuning;
  try {
    tuning = parse_tuning(input);
  } catch (const Error&) {
    return false;
  }
  require(parse_tuning(format_tuning(tuning)).hash() == tuning.hash(), "the rules have changed");
  return true;
}

}  // namespace tutti::fuzz
