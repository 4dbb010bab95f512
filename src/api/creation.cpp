// The entry points that make communicators.

#include <rccl/rccl.h>
#include <tutti/comm.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "api/checks.hpp"
#include "api/guard.hpp"
#include "bootstrap/rendezvous.hpp"
#include "comm/group.hpp"
#include "comm/handles.hpp"
#include "comm/split.hpp"
#include "plan/signature.hpp"

namespace {

using namespace tutti;
using namespace tutti::api;

void check_size(std::string_view name, int ranks, int minimum = 1) {
  if (ranks < minimum || ranks > kMaxRanks)
    fail(ncclInvalidArgument, "{} is {}, not from {} to {}", name, ranks, minimum, kMaxRanks);
}

/// `given` may come from an older or a newer header. Fields that it lacks keep their UNDEF values.
Config read_config(const ncclConfig_t& given) {
  if (given.magic != NCCL_API_MAGIC) {
    fail(ncclInvalidArgument, "the config was not initialised with NCCL_CONFIG_INITIALIZER");
  }
  ncclConfig_t known = NCCL_CONFIG_INITIALIZER;
  std::memcpy(&known, &given, std::min(given.size, sizeof known));

  const auto field = [](std::string_view name, int value, int minimum,
                        int maximum) -> std::optional<std::uint32_t> {
    if (value == NCCL_CONFIG_UNDEF_INT) return std::nullopt;
    if (value < minimum || value > maximum)
      fail(ncclInvalidArgument, "config.{} is {}, not from {} to {}", name, value, minimum, maximum);
    return value;
  };
  Config config;
  config.blocking = field("blocking", known.blocking, 0, 1) != 0U;
  config.max_blocks = field("maxCTAs", known.maxCTAs, 1, INT_MAX);
  config.min_blocks = field("minCTAs", known.minCTAs, 1, config.max_blocks ? known.maxCTAs : INT_MAX);
  config.graph_mixing = known.graphUsageMode != 0 && known.graphUsageMode != 1;
  if (known.version >= NCCL_VERSION(2, 27, 0) && known.commName != nullptr) config.name = known.commName;
  return config;
}

InitArgs make_init_args(int device, const ncclConfig_t* config, const Config& inherited = {}) {
  InitArgs init_args{.device = device,
                     .config = config != nullptr ? read_config(*config) : inherited,
                     .settings = read_settings()};
  log_settings(init_args.settings);
  if (!init_args.settings.timeout) init_args.settings.timeout = init_args.config.timeout;
  return init_args;
}

/// For a rank that joins through `id`, on the current device.
InitArgs make_init_args(int ranks, const ncclUniqueId& id, int rank, const ncclConfig_t* config) {
  check_size("nranks", ranks);
  check_rank("rank", rank, ranks);
  InitArgs init_args = make_init_args(backend::current_device(), config);
  init_args.handle = bootstrap::handle_from_id(id);
  init_args.rank = rank;
  init_args.ranks = ranks;
  return init_args;
}

AsyncJob init_job(const InitArgs& init_args, ncclComm_t* comm) {
  return {.result = comm,
          .blocking = init_args.blocking(),
          .run = [init_args](const std::stop_token& stop) { return Communicator::join(init_args, stop); },
          .device = init_args.device};
}

ncclResult_t init_rank(ncclComm_t* comm, int ranks, const ncclUniqueId& id, int rank,
                       const ncclConfig_t* config) {
  required(comm, "comm") = nullptr;
  return group::submit({init_job(make_init_args(ranks, id, rank, config), comm)});
}

/// `place(parent, child, stop)` completes the child's InitArgs, or returns false if this rank gets no child.
template <class Place>
ncclResult_t create_child(ncclComm_t comm, ncclComm_t* newcomm, const ncclConfig_t* config,
                          const Place& place) {
  const std::shared_ptr<Communicator> parent = handles::find(comm);
  const auto run = [parent, place,
                    base_args = make_init_args(parent->device(), config, parent->init_args().config)](
                       const std::stop_token& stop) {
    InitArgs child = base_args;
    return place(*parent, child, stop) ? Communicator::join(child, stop) : nullptr;
  };
  return group::submit({{comm, newcomm, parent->init_args().blocking(), run, parent->device()}});
}

/// Joins an id that is not needed as a one-rank exchange, so that the id's listener can close.
void release_id(const ncclUniqueId& id) {
  try {
    const bootstrap::Session session(bootstrap::handle_from_id(id), 0, 1);
  } catch (const Error&) {
    return;  // the listener has closed already
  }
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return guard(__func__, [&] {
    ncclUniqueId& id = required(uniqueId, "uniqueId");
    id = bootstrap::id_from_handle(bootstrap::create_handle(read_settings().network));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return guard(__func__, [&] { return init_rank(comm, nranks, commId, rank, nullptr); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  return guard(__func__, [&] { return init_rank(comm, nranks, commId, rank, config); });
}

ncclResult_t tuttiCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, int device,
                               double timeout, ncclConfig_t* config) {
  return guard(__func__, [&] {
    constexpr double kLongestTimeout = 1e9;  // longer ones overflow a clock, and count as no limit
    required(comm, "comm") = nullptr;
    if (!(timeout >= 0)) fail(ncclInvalidArgument, "timeout is {}, not 0 or more seconds", timeout);
    if (device == -1) device = backend::current_device();
    backend::check_device(device);
    const backend::DeviceScope scope(device);
    InitArgs init_args = make_init_args(nranks, commId, rank, config);
    if (timeout > 0 && timeout < kLongestTimeout) init_args.config.timeout.emplace(timeout);
    if (!init_args.settings.timeout) init_args.settings.timeout = init_args.config.timeout;
    return group::submit({init_job(init_args, comm)});
  });
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config) {
  return guard(__func__, [&] {
    required(newcomm, "newcomm") = nullptr;
    if (nId < 1 || nId > nranks)
      fail(ncclInvalidArgument, "nId is {}, not from 1 to nranks, {}", nId, nranks);
    const InitArgs init_args = make_init_args(nranks, required(commIds, "commIds"), myrank, config);
    if (myrank < nId && std::memcmp(&commIds[myrank], commIds, sizeof *commIds) != 0)
      release_id(commIds[myrank]);
    return group::submit({init_job(init_args, newcomm)});
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) {
  return guard(__func__, [&] {
    required(comms, "comms");
    check_size("ndev", ndev);
    const auto device_of = [&](int rank) { return devlist != nullptr ? devlist[rank] : rank; };
    for (int rank = 0; rank < ndev; ++rank) {
      comms[rank] = nullptr;
      backend::check_device(device_of(rank));
    }
    InitArgs init_args = make_init_args(0, nullptr);
    init_args.handle = bootstrap::open_rendezvous(init_args.settings.network);
    init_args.ranks = ndev;
    std::vector<AsyncJob> jobs;
    for (init_args.rank = 0; init_args.rank < ndev; ++init_args.rank) {
      init_args.device = device_of(init_args.rank);
      jobs.push_back(init_job(init_args, &comms[init_args.rank]));
    }
    return group::submit(std::move(jobs));
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config) {
  return guard(__func__, [&] {
    required(newcomm, "newcomm") = nullptr;
    const std::optional<int> colour = color != NCCL_SPLIT_NOCOLOR ? std::optional(color) : std::nullopt;
    return create_child(comm, colour ? newcomm : nullptr, config,
                        [=](Communicator& parent, InitArgs& child, const std::stop_token& stop) {
                          return child_comm::split(parent.peer_table(), colour, key, child, stop);
                        });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags) {
  return guard(__func__, [&] {
    required(newcomm, "newcomm") = nullptr;
    if (excludeRanksCount < 0) fail(ncclInvalidArgument, "excludeRanksCount is {}", excludeRanksCount);
    if (excludeRanksCount > 0) required(excludeRanksList, "excludeRanksList");
    check_flags("shrinkFlags", shrinkFlags, NCCL_SHRINK_ABORT);
    const std::vector<int> excluded(excludeRanksList, excludeRanksList + excludeRanksCount);
    const auto communicator = handles::find(comm);
    for (const int rank : excluded) {
      check_rank("excluded rank", rank, communicator->ranks());
      if (rank == communicator->rank())
        fail(ncclInvalidArgument, "rank {} excludes itself; only those that stay call this", rank);
    }
    return create_child(comm, newcomm, config,
                        [=](Communicator& parent, InitArgs& child, const std::stop_token&) {
                          if (shrinkFlags == NCCL_SHRINK_ABORT) {
                            parent.revoke();
                            parent.launcher().drain();
                          }
                          child_comm::shrink(parent.peer_table(), excluded, child);
                          return true;
                        });
  });
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* uniqueId) {
  return guard(__func__, [&] {
    ncclUniqueId& id = required(uniqueId, "uniqueId");
    const auto communicator = handles::find(comm);
    id = bootstrap::id_from_handle(
        communicator->peer_table().create_grow_handle(communicator->init_args().settings.network));
  });
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank,
                          ncclComm_t* newcomm, ncclConfig_t* config) {
  return guard(__func__, [&] {
    required(newcomm, "newcomm") = nullptr;
    if (comm == nullptr) return init_rank(newcomm, nRanks, required(uniqueId, "uniqueId"), rank, config);
    check_size("nRanks", nRanks, handles::find(comm)->ranks() + 1);
    if (rank != -1) fail(ncclInvalidArgument, "rank is {}; members keep their ranks, and pass -1", rank);
    std::optional<bootstrap::BootstrapHandle> handle;
    if (uniqueId != nullptr) handle = bootstrap::handle_from_id(*uniqueId);
    return create_child(comm, newcomm, config,
                        [=](Communicator& parent, InitArgs& child, const std::stop_token& stop) {
                          child.ranks = nRanks;
                          child_comm::grow(parent.peer_table(), handle, child, stop);
                          return true;
                        });
  });
}
