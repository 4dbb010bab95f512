// The end of each half of a layer, by way of tutti/overlap.h.
#pragma once

#include <tutti/overlap.h>

#include <map>
#include <memory>

#include "bert/device/gemm_check.hpp"
#include "bert/device/kernels.hpp"
#include "bert/timeline.hpp"

namespace tutti::bert {

/// hidden = LayerNorm(hidden + bias + the sum over all ranks of input * weight)
struct Contraction {
  const Choice& gemm;
  Rows input;
  const std::byte* weight;
  const std::byte* bias;
  Norm norm;
  Rows update;  ///< room for the rank's own product
  Rows hidden;
};

/// Serves the contractions of one shape.
class Hook {
 public:
  struct Options {
    int chunks = 0;  ///< as in tuttiOverlapConfig_t, like `blocks`
    int blocks = 0;
    bool defers = false;  ///< the all-reduce may go on until wait()
  };

  /// Collective. Tutti tries its schedules on `trial`, whose hidden states are then of no use.
  Hook(ncclComm_t comm, const Options& options, const Contraction& trial, const GemmCheck& check,
       const Queue& queue);

  void enqueue(const Contraction& contraction, Timeline* timeline);
  void wait();

  [[nodiscard]] int stat(tuttiOverlapStat_t which) const;

 private:
  /// Gives `call` the arguments for the contraction, and throws what the GEMM threw or `call` returned.
  template <class Call>
  void with_arguments(const Contraction& contraction, Timeline* timeline, Call call);
  void multiply(const Contraction& contraction, const tuttiRows_t& rows, Timeline* timeline);

  const GemmCheck& check_;
  Queue queue_;
  bool defers_;
  bool started_ = false;
  std::map<std::size_t, Multiply> by_rows_;  ///< filled while the overlap is being created
  std::unique_ptr<tuttiOverlap, decltype(&tuttiOverlapDestroy)> overlap_{nullptr, tuttiOverlapDestroy};
};

}  // namespace tutti::bert
