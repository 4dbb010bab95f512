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
struct Terms {
  MatrixShape shape;
  std::uint32_t chunks = 0;  ///< 0 for whatever is fastest, like `blocks`
  std::uint32_t blocks = 0;
  bool graphs = false;
  bool has_gemm = false;
  bool has_norm = false;
};

struct Verdict {
  Schedule alone;         ///< when nothing else is to run meanwhile
  Schedule beside;        ///< between a start and a wait; it has the same chunks
  double serial = 0;      ///< in microseconds; 0 if there was no choice
  double overlapped = 0;  ///< at best
};

/// Gives the microseconds that each schedule takes, with the GEMM or without.
using TimeSchedules = std::function<std::vector<double>(std::span<const Schedule>, bool with_gemm)>;

/// A pure function of the times.
Verdict judge(const Terms& terms, std::uint32_t channels, const TimeSchedules& time);

/// Collective. Throws on all ranks if their terms differ.
Verdict hold_trial(const Terms& terms, Pipeline& pipeline, Communicator& communicator,
                   const Operands& operands, backend::Stream stream, bootstrap::Session& session);

}  // namespace tutti
