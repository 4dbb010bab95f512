// The NCCL API as a table, so that one program can drive Tutti and another library.
#pragma once

#include <rccl/rccl.h>

#include <cstddef>
#include <string>

#include "harness/layout.hpp"
#include "harness/platform.hpp"

namespace tutti::harness {

/// One rank's arguments for a call. `op` overrides Case::op, so that it can be a
/// PreMulSum operator of `comm`.
struct CallArgs {
  ncclComm_t comm = nullptr;
  int rank = 0;
  tuttiStream_t stream = nullptr;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  ncclRedOp_t op = ncclSum;
};

/// Defaults to the Tutti library that the program is linked with.
struct Api {
  /// Throws if the file cannot be loaded or lacks a function that every NCCL has.
  static Api load(const std::string& path);

  /// Throws, with the library's own message, unless `result` is ncclSuccess.
  void check(ncclResult_t result) const;

  void issue(const Case& call, std::size_t element_bytes, const CallArgs& call_args) const;

  decltype(&ncclGetVersion) get_version = ncclGetVersion;
  decltype(&ncclGetErrorString) get_error_string = ncclGetErrorString;
  decltype(&ncclGetLastError) get_last_error = ncclGetLastError;
  decltype(&ncclGetUniqueId) get_unique_id = ncclGetUniqueId;
  decltype(&ncclCommInitRank) comm_init_rank = ncclCommInitRank;
  decltype(&ncclCommDestroy) comm_destroy = ncclCommDestroy;
  decltype(&ncclCommAbort) comm_abort = ncclCommAbort;
  decltype(&ncclCommGetAsyncError) comm_get_async_error = ncclCommGetAsyncError;
  decltype(&ncclGroupStart) group_start = ncclGroupStart;
  decltype(&ncclGroupEnd) group_end = ncclGroupEnd;
  decltype(&ncclRedOpCreatePreMulSum) op_create = ncclRedOpCreatePreMulSum;
  decltype(&ncclRedOpDestroy) op_destroy = ncclRedOpDestroy;
  decltype(&ncclAllReduce) all_reduce = ncclAllReduce;
  decltype(&ncclAllGather) all_gather = ncclAllGather;
  decltype(&ncclReduceScatter) reduce_scatter = ncclReduceScatter;
  decltype(&ncclBroadcast) broadcast = ncclBroadcast;
  decltype(&ncclReduce) reduce = ncclReduce;
  decltype(&ncclSend) send = ncclSend;
  decltype(&ncclRecv) receive = ncclRecv;
  // Null if the library lacks the function. issue() then falls back to grouped sends and receives.
  decltype(&ncclGather) gather = ncclGather;
  decltype(&ncclScatter) scatter = ncclScatter;
  decltype(&ncclAllToAll) all_to_all = ncclAllToAll;
  decltype(&ncclAllToAllv) all_to_all_v = ncclAllToAllv;
  // Also null if the library lacks the function.
  decltype(&ncclMemAlloc) mem_alloc = ncclMemAlloc;
  decltype(&ncclMemFree) mem_free = ncclMemFree;
  decltype(&ncclCommRegister) comm_register = ncclCommRegister;
  decltype(&ncclCommWindowRegister) window_register = ncclCommWindowRegister;
};

/// Allocates with the ncclMemAlloc of `api`.
Buffer allocate_shareable(std::size_t bytes, const Api& api = {});

}  // namespace tutti::harness
