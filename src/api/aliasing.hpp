// Runs a collective whose input and output overlap, but not in the way that is in place.
#pragma once

#include <vector>

#include "plan/operation.hpp"

namespace tutti::api {

/// The same collective in place, with the copies within `rank` that make it give the result of `call`.
/// The operations must be submitted as one group.
std::vector<Operation> as_in_place(const Collective& call, int rank, int ranks);

}  // namespace tutti::api
