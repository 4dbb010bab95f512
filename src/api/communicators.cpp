// The entry points that query, suspend and destroy communicators.

#include <rccl/rccl.h>
#include <tutti/comm.h>

#include "api/checks.hpp"
#include "api/guard.hpp"
#include "api/submit_job.hpp"
#include "backend/background_release.hpp"

namespace {

using namespace tutti;
using namespace tutti::api;

ncclResult_t query(const char* function, ncclComm_t comm, int* answer, int (Communicator::*ask)() const) {
  return guard(
      function, [&] { required(answer, "the pointer for the answer") = (*handles::find(comm).*ask)(); },
      CallType::kQuery);
}

std::uint64_t read_statistic(const Communicator& communicator, ncclCommMemStat_t stat) {
  const Resources& resources = communicator.resources();
  const std::uint64_t staging = resources.staging_bytes;
  const std::uint64_t persistent = resources.state_bytes + resources.workspace.allocated_bytes();
  switch (stat) {
    case ncclStatGpuMemSuspend:
      return staging;
    case ncclStatGpuMemSuspended:
      return communicator.state() == Communicator::State::kSuspended ? 1 : 0;
    case ncclStatGpuMemPersist:
      return persistent;
    case ncclStatGpuMemTotal:
      return staging + persistent;
  }
  fail(ncclInvalidArgument, "stat is not one of 0 to 3");
}

}  // namespace

ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) {
  return guard(__func__, [&] {
    check_flags("revokeFlags", revokeFlags, NCCL_REVOKE_DEFAULT);
    handles::find(comm)->revoke();
    return submit_job(
        comm, [](Communicator& communicator, const std::stop_token&) { communicator.launcher().drain(); });
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return guard(__func__, [&] {
    return submit_job(comm,
                      [](Communicator& communicator, const std::stop_token&) { communicator.finalize(); });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return guard(__func__, [&] {
    if (handles::inspect(comm).is_inherited()) return;
    // Wait while the handle is still in the table, so that another thread can still abort the communicator.
    if (const auto status = handles::inspect(comm).status) static_cast<void>(status->failure());
    const auto communicator = handles::inspect(comm).communicator;
    if (communicator) communicator->launcher().drain();
    handles::remove(comm);
    background_release::resume();
    if (communicator) communicator->throw_uncollected_failure();
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return guard(__func__, [&] {
    if (handles::inspect(comm).is_inherited()) return;
    group::retire(handles::abort(comm));
  });
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  return guard(__func__, [&] {
    check_flags("flags", flags, NCCL_SUSPEND_MEM);
    return submit_job(comm, [=](Communicator& communicator, const std::stop_token& stop) {
      if (flags == NCCL_SUSPEND_MEM) communicator.suspend(stop);
    });
  });
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return guard(__func__, [&] { return submit_job(comm, std::mem_fn(&Communicator::resume)); });
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  return guard(
      __func__, [&] { required(value, "value") = read_statistic(*handles::find(comm), stat); },
      CallType::kQuery);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  const char* function = __func__;
  return guard(
      function,
      [&] {
        ncclResult_t& answer = required(asyncError, "asyncError");
        const handles::Entry entry = handles::inspect(comm);
        std::optional<Error> failure =
            entry.communicator ? entry.communicator->collect_failure() : std::nullopt;
        const bool in_progress = entry.in_progress();
        if (!failure && !in_progress && !entry.status->blocking()) failure = entry.status->failure();
        answer = in_progress ? ncclInProgress : ncclSuccess;
        if (failure) answer = report(function, *failure, CallType::kQuery);
      },
      CallType::kQuery);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return query(__func__, comm, count, &Communicator::ranks);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return query(__func__, comm, rank, &Communicator::rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return query(__func__, comm, device, &Communicator::device);
}

ncclResult_t tuttiCommUsesFnuz(ncclComm_t comm, int* fnuz) {
  return guard(
      __func__, [&] { required(fnuz, "fnuz") = handles::find(comm)->machine().fnuz ? 1 : 0; },
      CallType::kQuery);
}

ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& map) {
  return guard(
      __func__,
      [&] {
        for (auto& [name, value] : handles::find(comm)->describe()) map[name] = std::move(value);
      },
      CallType::kQuery);
}
