#include "bert/model/hook.hpp"

#include <exception>
#include <utility>

#include "harness/api.hpp"

namespace tutti::bert {

template <class Call>
void OverlapHook::with_arguments(const RowParallelLinear& row_parallel, Timeline* timeline, Call call) {
  std::exception_ptr failure;
  auto gemm = [&](const tuttiRows_t& rows) {
    try {
      multiply(row_parallel, rows, timeline);
      return ncclSuccess;
    } catch (...) {
      failure = std::current_exception();
      return ncclSystemError;
    }
  };
  const tuttiLayerNorm_t norm{.out = row_parallel.hidden.elements,
                              .bias = row_parallel.bias,
                              .residual = row_parallel.hidden.elements,
                              .scale = row_parallel.norm.scale,
                              .shift = row_parallel.norm.shift,
                              .epsilon = row_parallel.norm.epsilon};
  const tuttiOverlapArgs_t arguments{
      .gemm = [](const tuttiRows_t* rows, void* user,
                 tuttiStream_t /*stream*/) { return (*static_cast<decltype(gemm)*>(user))(*rows); },
      .user = &gemm,
      .matrix = row_parallel.update.elements,
      .norm = &norm};
  const ncclResult_t result = call(&arguments);
  if (failure) std::rethrow_exception(failure);
  harness::Api{}.check(result);
}

OverlapHook::OverlapHook(ncclComm_t comm, const Options& options, const RowParallelLinear& tuning_input,
                         const GemmCheck& check, const Queue& queue)
    : check_(check),
      queue_(queue),
      defers_(options.defers),
      by_rows_{{tuning_input.input.count, tuning_input.gemm.multiply}} {
  const tuttiOverlapConfig_t config{.kind = tuttiGemmAllReduce,
                                    .rows = tuning_input.update.count,
                                    .columns = tuning_input.update.width,
                                    .datatype = static_cast<ncclDataType_t>(queue.type),
                                    .chunks = options.chunks,
                                    .blocks = options.blocks,
                                    .flags = TUTTI_OVERLAP_GRAPHS};
  tuttiOverlap_t made = nullptr;
  with_arguments(tuning_input, nullptr, [&](const tuttiOverlapArgs_t* arguments) {
    return tuttiOverlapCreate(&made, comm, &config, arguments, queue.stream);
  });
  overlap_.reset(made);
}

void OverlapHook::multiply(const RowParallelLinear& row_parallel, const tuttiRows_t& rows,
                           Timeline* timeline) {
  const Gemm& whole = row_parallel.gemm.gemm;
  Multiply& chosen = by_rows_[rows.count];
  if (!chosen) chosen = check_.choose_for_rows(row_parallel.gemm, rows.count).multiply;
  record(timeline, row_parallel.gemm.name, [&] {
    chosen(row_parallel.input.elements + queue_.bytes(rows.first * whole.k), row_parallel.weight,
           static_cast<std::byte*>(rows.data));
  });
}

void OverlapHook::enqueue(const RowParallelLinear& row_parallel, Timeline* timeline) {
  with_arguments(row_parallel, timeline, [&](const tuttiOverlapArgs_t* arguments) {
    return (defers_ ? tuttiOverlapStart : tuttiOverlapLaunch)(overlap_.get(), arguments, queue_.stream);
  });
  started_ = defers_;
}

void OverlapHook::wait() {
  if (std::exchange(started_, false)) harness::Api{}.check(tuttiOverlapWait(overlap_.get(), queue_.stream));
}

int OverlapHook::stat(tuttiOverlapStat_t which) const {
  double value = 0;
  harness::Api{}.check(tuttiOverlapGetStat(overlap_.get(), which, &value));
  return static_cast<int>(value);
}

}  // namespace tutti::bert
