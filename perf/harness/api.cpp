#include "harness/api.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>
#include <type_traits>

namespace tutti::harness {
namespace {

void issue_as_messages(const Api& api, const Case& call, std::size_t element_bytes,
                       const CallArgs& call_args) {
  const auto send = [&](std::size_t at, std::size_t count, int peer) {
    api.check(api.send(call_args.in + at * element_bytes, count, call.type, peer, call_args.comm,
                       call_args.stream));
  };
  const auto receive = [&](std::size_t at, std::size_t count, int peer) {
    api.check(api.receive(call_args.out + at * element_bytes, count, call.type, peer, call_args.comm,
                          call_args.stream));
  };
  const bool is_root = call_args.rank == call.root;
  const Parts parts = call.pattern == Pattern::kAllToAllv ? uneven_parts(call, call_args.rank) : Parts{};

  api.check(api.group_start());
  if (call.pattern == Pattern::kSendRecv) {
    send(0, call.count, (call_args.rank + 1) % call.ranks);
    receive(0, call.count, (call_args.rank + call.ranks - 1) % call.ranks);
  } else if (call.pattern == Pattern::kGather) {
    send(0, call.count, call.root);
    for (int peer = 0; is_root && peer < call.ranks; ++peer) receive(peer * call.count, call.count, peer);
  } else if (call.pattern == Pattern::kScatter) {
    for (int peer = 0; is_root && peer < call.ranks; ++peer) send(peer * call.count, call.count, peer);
    receive(0, call.count, call.root);
  } else {
    for (int peer = 0; peer < call.ranks; ++peer) {
      const std::size_t at = parts.counts.empty() ? peer * call.count : parts.offsets[peer];
      const std::size_t count = parts.counts.empty() ? call.count : parts.counts[peer];
      send(at, count, peer);
      receive(at, count, peer);
    }
  }
  api.check(api.group_end());
}

}  // namespace

Api Api::load(const std::string& path) {
  // Without RTLD_DEEPBIND, the library's calls to its own nccl* functions would resolve to Tutti's.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  if (library == nullptr) throw std::runtime_error(fmt::format("cannot load {}", dlerror()));
  const auto find = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, name));
    return function != nullptr;
  };
  const auto require = [&](auto& function, const char* name) {
    if (!find(function, name)) throw std::runtime_error(fmt::format("{} has no {}", path, name));
  };

  Api api;
  require(api.get_version, "ncclGetVersion");
  require(api.get_error_string, "ncclGetErrorString");
  require(api.get_last_error, "ncclGetLastError");
  require(api.get_unique_id, "ncclGetUniqueId");
  require(api.comm_init_rank, "ncclCommInitRank");
  require(api.comm_destroy, "ncclCommDestroy");
  require(api.comm_abort, "ncclCommAbort");
  require(api.comm_get_async_error, "ncclCommGetAsyncError");
  require(api.group_start, "ncclGroupStart");
  require(api.group_end, "ncclGroupEnd");
  require(api.op_create, "ncclRedOpCreatePreMulSum");
  require(api.op_destroy, "ncclRedOpDestroy");
  require(api.all_reduce, "ncclAllReduce");
  require(api.all_gather, "ncclAllGather");
  require(api.reduce_scatter, "ncclReduceScatter");
  require(api.broadcast, "ncclBroadcast");
  require(api.reduce, "ncclReduce");
  require(api.send, "ncclSend");
  require(api.receive, "ncclRecv");
  find(api.gather, "ncclGather");
  find(api.scatter, "ncclScatter");
  if (!find(api.all_to_all, "ncclAlltoAll")) find(api.all_to_all, "ncclAllToAll");
  if (!find(api.all_to_all_v, "ncclAlltoAllv")) find(api.all_to_all_v, "ncclAllToAllv");
  find(api.mem_alloc, "ncclMemAlloc");
  find(api.mem_free, "ncclMemFree");
  find(api.comm_register, "ncclCommRegister");
  find(api.window_register, "ncclCommWindowRegister");
  return api;
}

void Api::check(ncclResult_t result) const {
  if (result == ncclSuccess) return;
  const std::string detail = get_last_error(nullptr);
  throw std::runtime_error(detail.empty() ? get_error_string(result) : detail);
}

void Api::issue(const Case& call, std::size_t element_bytes, const CallArgs& call_args) const {
  auto [comm, rank, stream, in, out, op] = call_args;
  switch (call.pattern) {
    case Pattern::kAllReduce:
      return check(all_reduce(in, out, call.count, call.type, op, comm, stream));
    case Pattern::kAllGather:
      return check(all_gather(in, out, call.count, call.type, comm, stream));
    case Pattern::kReduceScatter:
      return check(reduce_scatter(in, out, call.count, call.type, op, comm, stream));
    case Pattern::kBroadcast:
      return check(broadcast(in, out, call.count, call.type, call.root, comm, stream));
    case Pattern::kReduce:
      return check(reduce(in, out, call.count, call.type, op, call.root, comm, stream));
    case Pattern::kGather:
      if (gather == nullptr) break;
      return check(gather(in, out, call.count, call.type, call.root, comm, stream));
    case Pattern::kScatter:
      if (scatter == nullptr) break;
      return check(scatter(in, out, call.count, call.type, call.root, comm, stream));
    case Pattern::kAllToAll:
      if (all_to_all == nullptr) break;
      return check(all_to_all(in, out, call.count, call.type, comm, stream));
    case Pattern::kAllToAllv: {
      if (all_to_all_v == nullptr) break;
      const auto [counts, offsets] = uneven_parts(call, rank);
      return check(all_to_all_v(in, counts.data(), offsets.data(), out, counts.data(), offsets.data(),
                                call.type, comm, stream));
    }
    case Pattern::kSendRecv:
      break;
  }
  issue_as_messages(*this, call, element_bytes, call_args);
}

Buffer allocate_shareable(std::size_t bytes, const Api& api) {
  if (api.mem_alloc == nullptr || api.mem_free == nullptr)
    throw std::runtime_error("the peer has no ncclMemAlloc");
  void* memory = nullptr;
  api.check(api.mem_alloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), [release = api.mem_free](std::byte* owned) { release(owned); }};
}

}  // namespace tutti::harness
