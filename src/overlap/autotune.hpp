// The trial that decides how a GEMM and its collective are scheduled.
//
// Chunks make GEMMs less efficient and add launches, so on small ones overlap loses. Each schedule is timed,
// and counts with its slowest rank. All ranks then have the same figures, and so reach the same verdict.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "bootstrap/session.hpp"
#include "overlap/pipeline.hpp"

namespace tutti {

/// What the ranks ask of the gate.
struct OverlapOptions {
  MatrixShape shape;
  std::uint32_t chunks = 0;  ///< 0 for whatever is fastest, like `blocks`
  std::uint32_t blocks = 0;
  bool graphs = false;
  bool has_gemm = false;
  bool has_norm = false;
};

struct TunedSchedules {
  OverlapSchedule alone;   ///< when nothing else is to run meanwhile
  OverlapSchedule beside;  ///< between a start and a wait; it has the same chunks
  double serial = 0;       ///< in microseconds; 0 if there was no choice
  double overlapped = 0;   ///< at best
};

/// Gives the microseconds that each schedule takes, with the GEMM or without.
using TimeSchedules = std::function<std::vector<double>(std::span<const OverlapSchedule>, bool with_gemm)>;

/// A pure function of the times.
TunedSchedules choose_schedules(const OverlapOptions& options, std::uint32_t channels,
                                const TimeSchedules& time);

/// Collective. Throws on all ranks if their terms differ.
TunedSchedules autotune(const OverlapOptions& options, Pipeline& pipeline, Communicator& communicator,
                        const Operands& operands, backend::Stream stream, bootstrap::Session& session);

}  // namespace tutti
