#include "audit/verdict.hpp"

#include "topology/architecture.hpp"

namespace tutti::audit {
namespace {

constexpr Violation kDynamicStack{
    "dynamic-stack",
    "the runtime adds the whole stack limit to its scratch. Look for function pointers, virtual calls and "
    "recursion."};
constexpr Violation kHostcall{
    "hostcall", "it needs PCIe atomics, which many slots lack. Look for printf, assert, malloc and -O0."};
constexpr Violation kScratch{
    "scratch",
    "it is over the budget. Look for arrays with a variable index, and calls that are not inlined."};
constexpr Violation kSpill{
    "spill", "it keeps vector registers in memory. Try a smaller __launch_bounds__, or less unrolling."};

}  // namespace

Verdict judge(const Kernel& kernel, bool strict) {
  Verdict verdict{.budget = strict ? 0 : architecture_of(kernel.target).scratch_budget()};
  if (kernel.dynamic_stack) verdict.violations.push_back(kDynamicStack);
  if (kernel.hostcall) verdict.violations.push_back(kHostcall);
  if (verdict.budget && kernel.scratch > *verdict.budget) verdict.violations.push_back(kScratch);
  // Without scratch, the spills went to accumulation registers.
  if (kernel.vgpr_spills > 0 && kernel.scratch > 0) verdict.violations.push_back(kSpill);
  return verdict;
}

}  // namespace tutti::audit
