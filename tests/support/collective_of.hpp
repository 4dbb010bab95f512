// Converts a Trial to the internal Collective, for tests that go below the API.
#pragma once

#include "plan/make_work.hpp"
#include "plan/planner.hpp"
#include "support/trial.hpp"

namespace tutti::test {

/// The trial's pattern must be one of kCollectives, which are in the order of Kind.
inline Collective collective_of(Trial& trial, int rank) {
  const Case& call = trial.call();
  Trial::Rank& own = trial.rank(rank);
  return {.kind = static_cast<Kind>(call.pattern),
          .in = &own.allocation[own.in],
          .out = &own.allocation[own.out],
          .count = call.count,
          .type = call.type,
          .reduction = {call.op, own.scalar},
          .root = call.root};
}

inline VariantSet only(Variant variant) { return VariantSet{}.set(static_cast<std::size_t>(variant)); }

}  // namespace tutti::test
