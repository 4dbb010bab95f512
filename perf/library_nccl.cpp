// Tutti, or any other library with the NCCL API.

#include <fmt/core.h>

#include <atomic>
#include <deque>
#include <exception>
#include <utility>
#include <vector>

#include "library.hpp"

namespace tutti::perf {
namespace {

class NcclLibrary : public Library {
 public:
  NcclLibrary(const harness::Api& api, std::string title, Worker& worker, std::span<const Rank> ranks)
      : Library(ranks), api_(api), title_(std::move(title)), call_args_(ranks.size()) {
    const ncclUniqueId id = share_id(api, worker);
    const int total = worker.group().count * static_cast<int>(ranks.size());
    api_.check(api_.group_start());
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      call_args_[i] = {.rank = ranks[i].number, .stream = ranks[i].stream};
      harness::use_device(ranks[i].device);
      api_.check(api_.comm_init_rank(&call_args_[i].comm, total, id, ranks[i].number));
    }
    api_.check(api_.group_end());
  }

  /// The buffers stay registered until the communicators are destroyed.
  void register_buffers(Registration registration) {
    const bool local = registration == Registration::kLocal;
    if (local ? api_.comm_register == nullptr : api_.window_register == nullptr)
      throw std::runtime_error(fmt::format("{} cannot register buffers in that way", title_));
    std::deque<ncclWindow_t> windows;
    void* handle = nullptr;
    api_.check(api_.group_start());
    for (std::size_t i = 0; i < call_args_.size(); ++i) {
      const Rank& rank = ranks()[i];
      for (std::byte* buffer : {rank.in, rank.out}) {
        api_.check(local ? api_.comm_register(call_args_[i].comm, buffer, rank.capacity, &handle)
                         : api_.window_register(call_args_[i].comm, buffer, rank.capacity,
                                                &windows.emplace_back(), NCCL_WIN_COLL_SYMMETRIC));
      }
    }
    api_.check(api_.group_end());
  }

  /// Aborts during stack unwinding, because peers may never make the calls that this rank's kernels wait for.
  ~NcclLibrary() override {
    const auto end = std::uncaught_exceptions() > 0 ? api_.comm_abort : api_.comm_destroy;
    for (const harness::CallArgs& call_args : call_args_) end(call_args.comm);
  }

  [[nodiscard]] std::string name() const override {
    int code = 0;
    api_.check(api_.get_version(&code));
    return fmt::format("{} (API {}.{}.{})", title_, code / 10000, code / 100 % 100, code % 100);
  }

  [[nodiscard]] bool supports(const harness::Case& /*call*/) const override { return true; }

  void prepare(const harness::Case& call, const Workload& workload) override {
    element_bytes_ = workload.numbers().size();
    for (harness::CallArgs& call_args : call_args_) {
      if (call_args.op >= ncclNumOps) api_.check(api_.op_destroy(call_args.op, call_args.comm));
      call_args.op = call.op;
      if (call.op != harness::kMulSum) continue;
      harness::Bits scalar = workload.scalar(call_args.rank);
      api_.check(api_.op_create(&call_args.op, &scalar, call.type, ncclScalarHostImmediate, call_args.comm));
    }
  }

  void begin_group() override { api_.check(api_.group_start()); }
  void end_group() override { api_.check(api_.group_end()); }

  void issue(const harness::Case& call, std::size_t local, const std::byte* in, std::byte* out) override {
    harness::CallArgs& call_args = call_args_[local];
    call_args.in = in;
    call_args.out = out;
    api_.issue(call, element_bytes_, call_args);
  }

  void finish() override {
    if (aborted_) throw std::runtime_error("the communicators have been aborted");
    for (const harness::CallArgs& call_args : call_args_) {
      ncclResult_t state = ncclSuccess;
      api_.check(api_.comm_get_async_error(call_args.comm, &state));
      api_.check(state);
    }
  }

  void abort() override {
    aborted_ = true;
    for (const harness::CallArgs& call_args : call_args_) api_.comm_abort(call_args.comm);
  }

 private:
  harness::Api api_;
  std::string title_;
  std::vector<harness::CallArgs> call_args_;
  std::size_t element_bytes_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace

ncclUniqueId share_id(const harness::Api& api, Worker& worker) {
  ncclUniqueId id{};
  if (worker.group().index == 0) api.check(api.get_unique_id(&id));
  return worker.all_gather(id)[worker.group().leader];
}

OwnedComm open_communicator(Worker& worker) {
  ncclComm_t comm = nullptr;
  harness::Api{}.check(ncclCommInitRank(&comm, worker.count(), share_id({}, worker), worker.index()));
  return {comm, ncclCommAbort};
}

std::unique_ptr<Library> open_nccl(const harness::Api& api, std::string title, Worker& worker,
                                   std::span<const Rank> ranks, Registration registration) {
  auto library = std::make_unique<NcclLibrary>(api, std::move(title), worker, ranks);
  if (registration != Registration::kNone) library->register_buffers(registration);
  return library;
}

}  // namespace tutti::perf
