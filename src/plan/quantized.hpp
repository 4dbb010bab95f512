// Plans the quantized all-reduce.
#pragma once

#include "layout/quantized_work.hpp"
#include "plan/machine.hpp"
#include "plan/operation.hpp"

namespace tutti {

struct QuantizedLaunch {
  QuantizedAllReduce call;
  Grid grid;
};

/// Whether `call` takes the quantized kernel. If it asks for that and does not, it runs as a plain sum.
bool is_quantized(const MachineModel& machine, const Collective& call);

QuantizedLaunch plan_quantized(const MachineModel& machine, const Collective& call);

}  // namespace tutti
