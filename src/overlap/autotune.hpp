// Autotuning: decides how a GEMM and its collective are scheduled.
//
// Chunks make GEMMs less efficient and add launches, so overlap loses on small problems. Each schedule's time
// is that of its slowest rank. All ranks thus have the same figures, and choose the same schedules.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "bootstrap/session.hpp"
#include "overlap/pipeline.hpp"

namespace tutti {

/// The input of autotuning. It must be the same on all ranks.
struct OverlapOptions {
  MatrixShape shape;
  std::uint32_t chunks = 0;  ///< 0 lets autotuning choose, as for `blocks`
  std::uint32_t blocks = 0;
  bool graphs = false;
  bool has_gemm = false;
  bool has_norm = false;
};

struct TunedSchedules {
  OverlapSchedule for_launch;  ///< for Overlap::launch(), when no other work runs meanwhile
  OverlapSchedule for_start;   ///< for Overlap::start() and wait(); has the same chunks
  double serial = 0;           ///< in microseconds; 0 if there was no choice
  double overlapped = 0;       ///< in microseconds, for the best overlapped schedule
};

/// Gives the microseconds that each schedule takes, with the GEMM or without.
using TimeSchedules = std::function<std::vector<double>(std::span<const OverlapSchedule>, bool with_gemm)>;

/// A pure function of the times that `time` returns.
TunedSchedules choose_schedules(const OverlapOptions& options, std::uint32_t channels,
                                const TimeSchedules& time);

/// Collective. Throws on all ranks if their `options` differ.
TunedSchedules autotune(const OverlapOptions& options, Pipeline& pipeline, Communicator& communicator,
                        const Operands& operands, backend::Stream stream, bootstrap::Session& session);

}  // namespace tutti
