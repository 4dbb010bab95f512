#include "bert/model/hook.hpp"

#include <exception>
#include <utility>

#include "harness/api.hpp"

namespace tutti::bert {

template <class Call>
void Hook::with_arguments(const Contraction& contraction, Timeline* timeline, Call call) {
  std::exception_ptr failure;
  auto gemm = [&](const tuttiRows_t& rows) {
    try {
      multiply(contraction, rows, timeline);
      return ncclSuccess;
    } catch (...) {
      failure = std::current_exception();
      return ncclSystemError;
    }
  };
  const tuttiLayerNorm_t norm{.out = contraction.hidden.elements,
                              .bias = contraction.bias,
                              .residual = contraction.hidden.elements,
                              .scale = contraction.norm.scale,
                              .shift = contraction.norm.shift,
                              .epsilon = contraction.norm.epsilon};
  const tuttiOverlapArgs_t arguments{
      .gemm = [](const tuttiRows_t* rows, void* user,
                 tuttiStream_t /*stream*/) { return (*static_cast<decltype(gemm)*>(user))(*rows); },
      .user = &gemm,
      .matrix = contraction.update.elements,
      .norm = &norm};
  const ncclResult_t result = call(&arguments);
  if (failure) std::rethrow_exception(failure);
  harness::Api{}.check(result);
}

Hook::Hook(ncclComm_t comm, const Options& options, const Contraction& trial, const GemmCheck& check,
           const Queue& queue)
    : check_(check),
      queue_(queue),
      defers_(options.defers),
      by_rows_{{trial.input.count, trial.gemm.multiply}} {
  const tuttiOverlapConfig_t config{.kind = tuttiGemmAllReduce,
                                    .rows = trial.update.count,
                                    .columns = trial.update.width,
                                    .datatype = static_cast<ncclDataType_t>(queue.type),
                                    .chunks = options.chunks,
                                    .blocks = options.blocks,
                                    .flags = TUTTI_OVERLAP_GRAPHS};
  tuttiOverlap_t made = nullptr;
  with_arguments(trial, nullptr, [&](const tuttiOverlapArgs_t* arguments) {
    return tuttiOverlapCreate(&made, comm, &config, arguments, queue.stream);
  });
  overlap_.reset(made);
}

void Hook::multiply(const Contraction& contraction, const tuttiRows_t& rows, Timeline* timeline) {
  const Gemm& whole = contraction.gemm.gemm;
  Multiply& chosen = by_rows_[rows.count];
  if (!chosen) chosen = check_.choose_like(contraction.gemm, rows.count).multiply;
  record(timeline, contraction.gemm.name, [&] {
    chosen(contraction.input.elements + queue_.bytes(rows.first * whole.k), contraction.weight,
           static_cast<std::byte*>(rows.data));
  });
}

void Hook::enqueue(const Contraction& contraction, Timeline* timeline) {
  with_arguments(contraction, timeline, [&](const tuttiOverlapArgs_t* arguments) {
    return (defers_ ? tuttiOverlapStart : tuttiOverlapLaunch)(overlap_.get(), arguments, queue_.stream);
  });
  started_ = defers_;
}

void Hook::wait() {
  if (std::exchange(started_, false)) harness::Api{}.check(tuttiOverlapWait(overlap_.get(), queue_.stream));
}

int Hook::stat(tuttiOverlapStat_t which) const {
  double value = 0;
  harness::Api{}.check(tuttiOverlapGetStat(overlap_.get(), which, &value));
  return static_cast<int>(value);
}

}  // namespace tutti::bert
