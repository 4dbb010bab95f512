// The entry points of tutti/batch.h.

#include <tutti/batch.h>

#include "api/callback.hpp"
#include "api/table.hpp"
#include "batch/batch.hpp"
#include "comm/group.hpp"
#include "comm/handles.hpp"

namespace {

using namespace tutti;
using namespace tutti::api;

constexpr std::size_t kMaxBuffers = 1 << 20;

struct BatchEntry {
  static constexpr std::string_view kName = "batch";

  ncclComm_t comm = nullptr;  ///< not owned: a batch must not keep its communicator alive
  int device = 0;
  std::size_t buffers = 0;
  std::shared_ptr<Batch> batch;
};
using Batches = Table<tuttiBatch, BatchEntry>;

constexpr std::string_view kWhyNoBatchInGroup =
    "a group would separate a batch's collectives from its kernels";

Batch::Body checked_body(tuttiBatchBody_t body, void* user) {
  return [body, user](const Buffers& buffers, backend::Stream stream) {
    call_back("the body", [&] { return body(buffers.data(), user, stream); });
  };
}

double read_batch_statistic(Batch& batch, tuttiBatchStat_t stat) {
  const std::optional<BatchPath> path = batch.path();
  const std::optional<BatchTrial>& trial = batch.trial();
  switch (stat) {
    case tuttiBatchUsesGraph:
      return path ? static_cast<double>(*path) : -1;
    case tuttiBatchGraphMicroseconds:
      return trial ? trial->graph : 0;
    case tuttiBatchPlainMicroseconds:
      return trial ? trial->plain : 0;
    case tuttiBatchGraphsBuilt:
      return static_cast<double>(batch.graphs().built());
    case tuttiBatchGraphsRebound:
      return static_cast<double>(batch.graphs().rebound());
    case tuttiBatchGraphsKept:
      return static_cast<double>(batch.graphs().size());
  }
  fail(ncclInvalidArgument, "stat is not one of 0 to 5");
}

}  // namespace

ncclResult_t tuttiBatchCreate(tuttiBatch_t* batch, ncclComm_t comm, tuttiBatchBody_t body, void* user,
                              void* const* buffers, size_t count) {
  return guard(__func__, [&] {
    required(batch, "batch") = nullptr;
    required(body, "body");
    if (count > kMaxBuffers) fail(ncclInvalidArgument, "count is {}, and more than {}", count, kMaxBuffers);
    check_buffer("buffers", static_cast<const void*>(buffers), count);
    group::refuse_if_open(kWhyNoBatchInGroup);
    const auto communicator = handles::find(comm);
    const backend::DeviceScope scope(communicator->device());
    auto made =
        std::make_shared<Batch>(*communicator, checked_body(body, user), Buffers(buffers, buffers + count));
    *batch = Batches::instance().add({comm, communicator->device(), count, std::move(made)});
  });
}

ncclResult_t tuttiBatchLaunch(tuttiBatch_t batch, tuttiStream_t stream) {
  return guard(__func__, [&] {
    const BatchEntry entry = Batches::instance().find(batch);
    group::refuse_if_open(kWhyNoBatchInGroup);
    const backend::DeviceScope scope(entry.device);
    entry.batch->launch(*handles::find(entry.comm), stream);
  });
}

ncclResult_t tuttiBatchRebind(tuttiBatch_t batch, void* const* buffers) {
  return guard(__func__, [&] {
    const BatchEntry entry = Batches::instance().find(batch);
    check_buffer("buffers", static_cast<const void*>(buffers), entry.buffers);
    entry.batch->rebind(buffers);
  });
}

ncclResult_t tuttiBatchGetStat(tuttiBatch_t batch, tuttiBatchStat_t stat, double* value) {
  return guard(
      __func__,
      [&] {
        const BatchEntry entry = Batches::instance().find(batch);
        const backend::DeviceScope scope(entry.device);
        required(value, "value") = read_batch_statistic(*entry.batch, stat);
      },
      CallType::kQuery);
}

ncclResult_t tuttiBatchDestroy(tuttiBatch_t batch) {
  if (batch == nullptr) return ncclSuccess;
  return guard(__func__, [&] {
    BatchEntry entry = Batches::instance().take(batch);
    const backend::DeviceScope scope(entry.device);
    entry.batch.reset();
  });
}
