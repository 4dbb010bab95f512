// The GEMM, all-reduce and LayerNorm that end each half layer, run through tutti/overlap.h.
#pragma once

#include <tutti/overlap.h>

#include <map>
#include <memory>

#include "bert/device/gemm_check.hpp"
#include "bert/device/kernels.hpp"
#include "bert/timeline.hpp"

namespace tutti::bert {

/// hidden = LayerNorm(hidden + bias + the sum over all ranks of input * weight)
struct RowParallelLinear {
  const Choice& gemm;
  Rows input;
  const std::byte* weight;
  const std::byte* bias;
  Norm norm;
  Rows update;  ///< receives the rank's partial product
  Rows hidden;
};

/// A tuttiOverlap_t for all RowParallelLinear operations of one shape.
class OverlapHook {
 public:
  struct Options {
    int chunks = 0;  ///< `chunks` and `blocks` are as in tuttiOverlapConfig_t
    int blocks = 0;
    bool defers = false;  ///< the all-reduce may run until wait()
  };

  /// Collective. Tutti autotunes on `tuning_input`, which overwrites its hidden states.
  OverlapHook(ncclComm_t comm, const Options& options, const RowParallelLinear& tuning_input,
              const GemmCheck& check, const Queue& queue);

  void enqueue(const RowParallelLinear& row_parallel, Timeline* timeline);
  void wait();

  [[nodiscard]] int stat(tuttiOverlapStat_t which) const;

 private:
  /// Passes `call` the tuttiOverlapArgs_t for `row_parallel`. Throws if the GEMM throws or `call` fails.
  template <class Call>
  void with_arguments(const RowParallelLinear& row_parallel, Timeline* timeline, Call call);
  void multiply(const RowParallelLinear& row_parallel, const tuttiRows_t& rows, Timeline* timeline);

  const GemmCheck& check_;
  Queue queue_;
  bool defers_;
  bool started_ = false;
  std::map<std::size_t, Multiply> by_rows_;  ///< by row count; filled during tuttiOverlapCreate
  std::unique_ptr<tuttiOverlap, decltype(&tuttiOverlapDestroy)> overlap_{nullptr, tuttiOverlapDestroy};
};

}  // namespace tutti::bert
