#include "plan/stack.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace tutti {

StackPlan plan_stack(StackPolicy policy, const StackFacts& facts) {
  using enum StackPolicy::Mode;
  if (policy.mode == kOff) return {facts.limit};

  std::uint64_t wanted = policy.mode == kBytes ? policy.bytes : facts.limit;
  if (policy.mode == kFit && facts.cliff) wanted = std::min(wanted, *facts.cliff);
  const std::uint64_t limit = std::max(wanted, facts.need);

  if (facts.cliff && limit > *facts.cliff) {
    const bool avoidable = facts.need <= *facts.cliff;
    return {limit,
            fmt::format("the stack limit of {} bytes lies past this GPU's cliff at {}, so kernels with "
                        "indirect calls launch up to 20 times slower; {}",
                        limit, *facts.cliff,
                        avoidable ? "TUTTI_STACK_LIMIT=fit lowers it" : "Tutti's kernels need more")};
  }
  if (policy.mode == kBytes && limit != wanted) {
    return {limit, fmt::format("the stack limit is {} bytes, which Tutti's kernels need, and not {}", limit,
                               wanted)};
  }
  return {limit};
}

}  // namespace tutti
