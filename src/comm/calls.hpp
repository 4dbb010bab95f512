// Starting several calls, on any communicators and streams, so that none can block another for ever.
#pragma once

#include <memory>
#include <span>
#include <variant>

#include "backend/runtime.hpp"
#include "comm/communicator.hpp"
#include "plan/operation.hpp"

namespace tutti {

using Operation = std::variant<Collective, Message, OneSided>;

struct Call {
  std::shared_ptr<Communicator> communicator;
  backend::Stream stream = nullptr;
  Operation operation;
};

/// Launches the puts and signals, the collectives in order and the small ones fused, each communicator's
/// sends and receives together, and last the waits for signals. If the calls do not fit together, it throws
/// before launching any.
void launch_calls(std::span<const Call> calls);

/// Predicts the time of the slowest communicator's share, in microseconds.
double price_calls(std::span<const Call> calls);

}  // namespace tutti
