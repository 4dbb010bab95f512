// Starting several calls, on any communicators and streams, so that none can block another for ever.
#pragma once

#include <memory>
#include <span>

#include "backend/runtime.hpp"
#include "comm/communicator.hpp"
#include "plan/operation.hpp"

namespace tutti {

struct Call {
  std::shared_ptr<Communicator> communicator;
  backend::Stream stream = nullptr;
  Operation operation;
};

/// Launches them with the results of call order (plan/stages.hpp), and the small collectives fused. If the
/// calls do not fit together, it throws before launching any.
void launch_calls(std::span<const Call> calls);

/// Predicts the time of the slowest communicator's share, in microseconds.
double predict_group_time(std::span<const Call> calls);

}  // namespace tutti
