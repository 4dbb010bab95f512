// From a call and its plan to the descriptor that a kernel takes.
#pragma once

#include <functional>
#include <optional>

#include "layout/work.hpp"
#include "plan/machine.hpp"
#include "plan/operation.hpp"
#include "plan/planner.hpp"

namespace tutti {

/// For types other than fp8, the default.
Fp8 fp8_encoding(ncclDataType_t type, bool fnuz);

Work lower(const MachineModel& machine, const Collective& call, const Plan& plan);

Bias lower_bias(const MachineModel& machine, const Collective& call);

/// Finds the registered buffer that holds a span.
using FindOffer = std::function<std::optional<Offer>(const std::byte* begin, std::uint64_t bytes)>;

/// Makes `work` offer the buffers of `rank` for zero copy, if they and the call suit that.
void add_offers(Work& work, int rank, int ranks, const FindOffer& find);

}  // namespace tutti
