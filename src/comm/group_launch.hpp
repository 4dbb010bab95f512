// Launches several calls, on any communicators and streams, in an order that cannot deadlock.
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

/// Launches `calls` with the same results as in call order (plan/stages.hpp), and fuses small collectives. If
/// the calls do not fit together, throws before launching any.
void launch_calls(std::span<const Call> calls);

/// Predicts the time of the slowest communicator's calls, in microseconds.
double predict_group_time(std::span<const Call> calls);

}  // namespace tutti
