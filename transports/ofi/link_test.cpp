#include "ofi/link_test.hpp"

#include <algorithm>

namespace tutti::ofi {

LinkTest::LinkTest(ProxyThread& thread, int rank, int peer, const EndpointInfo& peer_info)
    : thread_(thread),
      rank_(rank),
      peer_(peer),
      peer_info_(peer_info),
      handler_([this](const PendingRma&, const std::string& error) {
        --in_flight_;
        if (!error.empty()) error_ = error;
      }) {}

LinkTest::~LinkTest() {
  const auto lock = thread_.lock();
  thread_.post_queue().cancel(handler_);
}

std::optional<double> LinkTest::write(int count, std::size_t bytes, Clock::time_point deadline) {
  auto lock = thread_.lock();
  error_.clear();
  RmaOp op = thread_.endpoints().scratch_write(peer_info_);
  op.peer = thread_.endpoints().address_of(peer_info_.name);
  op.bytes = bytes;
  const Clock::time_point start = Clock::now();
  for (; in_flight_ < count; ++in_flight_) thread_.post_queue().add({.op = op, .handler = &handler_});
  if (!thread_.progress_until(lock, deadline, [this] { return in_flight_ == 0; }) || !error_.empty())
    return std::nullopt;
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

std::string LinkTest::connect(Clock::duration timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  // The first write may fail on a connection that broke while it was idle.
  for (int attempt = 0; attempt < 3; ++attempt) {
    if (write(1, sizeof(std::uint64_t), deadline)) return {};
    if (attempt < 2) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  const auto lock = thread_.lock();
  if (const std::optional<Error>& failure = thread_.failure()) return failure->what();
  return thread_.endpoints().describe_failure(
      rank_, peer_, peer_info_, error_.empty() ? "the link test's write has not completed" : error_);
}

std::optional<FabricSpeed> LinkTest::measure() {
  constexpr double kProxyLatency =
      4;  // an estimate: from a kernel to its proxy, and from a proxy to its kernel
  constexpr int kWrites = 8;
  constexpr double kLongTrial = 200'000;  // in microseconds; repeating one would only delay init
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  const auto best_of = [&](int trials, int count, std::size_t bytes) {
    std::optional<double> best = write(count, bytes, deadline);
    for (int trial = 1; trial < trials && best && *best < kLongTrial; ++trial) {
      const std::optional<double> time = write(count, bytes, deadline);
      best = time ? std::min(best, time) : time;
    }
    return best;
  };

  const std::optional<double> round_trip = best_of(16, 1, sizeof(std::uint64_t));
  const std::optional<double> bulk =
      round_trip ? best_of(3, kWrites, Endpoints::kScratchBytes) : std::nullopt;
  if (!round_trip || !bulk) return std::nullopt;
  return FabricSpeed{.latency = *round_trip / 2 + kProxyLatency,
                     .rate = kWrites * Endpoints::kScratchBytes / std::max(*bulk - *round_trip, *bulk / 2)};
}

}  // namespace tutti::ofi
