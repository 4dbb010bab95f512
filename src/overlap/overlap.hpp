// A GEMM and its collective, with the schedule that the ranks have agreed on (include/tutti/overlap.h).
#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "overlap/autotune.hpp"
#include "overlap/pipeline.hpp"
#include "support/math.hpp"

namespace tutti {

/// For one thread at a time. Each call expects the communicator's device to be current.
class Overlap {
 public:
  /// Collective. If it fails on one rank it fails on all.
  static std::shared_ptr<Overlap> create(Communicator& communicator, const OverlapOptions& options,
                                         const Operands& operands, backend::Stream stream,
                                         const std::stop_token& stop);

  Overlap(Communicator& communicator, const OverlapOptions& options, const Operands& operands,
          backend::Stream stream, bootstrap::Session& session);

  [[nodiscard]] const OverlapOptions& options() const { return options_; }
  [[nodiscard]] const TunedSchedules& tuned() const { return tuned_; }
  [[nodiscard]] std::size_t chunks() const {
    return ceil_div(options_.shape.rows, tuned_.for_launch.chunk_rows);
  }

  void launch(Communicator& communicator, const Operands& operands, backend::Stream stream);
  void start(Communicator& communicator, Operands operands, backend::Stream stream);
  void wait(Communicator& communicator, backend::Stream stream);

 private:
  void check_launch(const Operands& operands) const;

  OverlapOptions options_;
  Pipeline pipeline_;
  TunedSchedules tuned_;
  std::optional<Operands> started_;
};

}  // namespace tutti
