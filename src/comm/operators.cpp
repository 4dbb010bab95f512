#include "comm/operators.hpp"

#include <atomic>
#include <cstdint>

#include "support/error.hpp"

namespace tutti {

ncclRedOp_t Operators::create(ncclDataType_t type, const Reduction& reduction) {
  // Numbers are unique in the process, so that another communicator's operator is rejected. They start well
  // above the built-in operators, so that a bad constant is rejected too.
  constexpr std::uint32_t kFirst = 1U << 30;
  static std::atomic<std::uint32_t> made{0};
  while (true) {
    const auto op = static_cast<ncclRedOp_t>(kFirst + made++ % (kFirst - 1));
    if (custom_.try_emplace(op, Custom{type, reduction}).second) return op;
  }
}

void Operators::destroy(ncclRedOp_t op) {
  if (custom_.erase(op) == 0) {
    fail(ncclInvalidArgument, "operator {} was not made for this communicator, or has been destroyed",
         static_cast<int>(op));
  }
}

Reduction Operators::resolve(ncclRedOp_t op, ncclDataType_t type) const {
  if (static_cast<unsigned>(op) < ncclNumOps) return {.op = op};
  const auto found = custom_.find(op);
  if (found == custom_.end()) {
    fail(ncclInvalidArgument, "operator {} is neither built in nor one that was made for this communicator",
         static_cast<int>(op));
  }
  if (found->second.type != type) {
    fail(ncclInvalidArgument, "the operator was made for {}, not for {}",
         kDataTypes.at(found->second.type).name, kDataTypes.at(type).name);
  }
  return found->second.reduction;
}

}  // namespace tutti
