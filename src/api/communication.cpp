// The entry points for collectives, sends and receives, groups and reduction operators.

#include <rccl/later.h>
#include <tutti/quantized.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "api/aliasing.hpp"
#include "api/checks.hpp"
#include "api/guard.hpp"
#include "comm/group.hpp"
#include "comm/handles.hpp"

namespace {

using namespace tutti;
using namespace tutti::api;
using Role = Transfer::Role;

struct Arguments {
  const void* in;
  void* out;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  const void* bias = nullptr;
};

/// Checks a call's config, which may come from an older or a newer header. Returns Collective::max_blocks.
std::uint32_t max_blocks_in(const ncclCollConfig_t& given, Kind kind) {
  if (given.magic != NCCL_API_MAGIC)
    fail(ncclInvalidArgument, "the config was not initialised with NCCL_COLLCONFIG_INITIALIZER");
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  std::memcpy(&config, &given, std::min(given.size, sizeof config));

  if (config.launchCompletionEvent != nullptr)
    fail(ncclInvalidUsage,
         "Tutti does not record config.launchCompletionEvent; record an event on the stream");
  if (config.algSelection != nullptr && *config.algSelection != '\0')
    warn_once("config.algSelection has no effect in Tutti; TUTTI_ALGO forces a variant");
  if (config.maxCTAs == NCCL_CONFIG_UNDEF_INT) return 0;
  if (config.maxCTAs < 1) fail(ncclInvalidArgument, "config.maxCTAs is {}, not 1 or more", config.maxCTAs);
  const bool can_limit = kind == Kind::kAllReduce || kind == Kind::kAllGather || kind == Kind::kReduceScatter;
  return can_limit ? std::min(static_cast<std::uint32_t>(config.maxCTAs), kMaxChannels) : 0;
}

void submit_collective(std::shared_ptr<Communicator> communicator, const Collective& call,
                       tuttiStream_t stream) {
  const Aliasing aliasing = check_buffers(call, communicator->rank(), communicator->ranks());
  communicator->check_encoding(call);
  if (aliasing == Aliasing::kOther)
    return group::submit(communicator, as_in_place(call, communicator->rank(), communicator->ranks()),
                         stream);
  group::submit(std::move(communicator), call, stream);
}

ncclResult_t collective(const char* function, Kind kind, const Arguments& arguments, ncclComm_t comm,
                        tuttiStream_t stream, const ncclCollConfig_t* config = nullptr) {
  return guard(function, [&] {
    auto communicator = handles::find(comm);
    checked_type(arguments.type);
    check_rank("root", arguments.root, communicator->ranks());
    const Collective call{.kind = kind,
                          .in = static_cast<const std::byte*>(arguments.in),
                          .out = static_cast<std::byte*>(arguments.out),
                          .count = arguments.count,
                          .type = arguments.type,
                          .reduction = communicator->operators().resolve(arguments.op, arguments.type),
                          .root = arguments.root,
                          .bias = static_cast<const std::byte*>(arguments.bias),
                          .max_blocks = config != nullptr ? max_blocks_in(*config, kind) : 0};
    submit_collective(std::move(communicator), call, stream);
  });
}

Message send_of(const void* buffer, std::uint64_t offset, std::uint64_t bytes, int peer) {
  check_buffer("sendbuff", buffer, bytes);
  const auto* in = bytes == 0 ? nullptr : static_cast<const std::byte*>(buffer) + offset;
  return {.role = Role::kSend, .in = in, .bytes = bytes, .peer = peer};
}

Message receive_of(void* buffer, std::uint64_t offset, std::uint64_t bytes, ncclDataType_t type, int peer) {
  check_buffer("recvbuff", buffer, bytes);
  auto* out = bytes == 0 ? nullptr : static_cast<std::byte*>(buffer) + offset;
  return {.role = Role::kReceive, .out = out, .bytes = bytes, .peer = peer, .type = type};
}

void submit_one(const Message& message, ncclComm_t comm, tuttiStream_t stream) {
  const auto communicator = handles::find(comm);
  check_rank("peer", message.peer, communicator->ranks());
  group::submit(communicator, std::array<Operation, 1>{message}, stream);
}

}  // namespace

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream) {
  return collective(__func__, Kind::kAllReduce, {sendbuff, recvbuff, count, datatype, op}, comm, stream);
}

ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   tuttiStream_t stream, const void* acc) {
  return collective(__func__, Kind::kAllReduce, {sendbuff, recvbuff, count, datatype, op, 0, acc}, comm,
                    stream);
}

ncclResult_t tuttiAllReduceQuantized(const void* sendbuff, void* recvbuff, size_t count,
                                     ncclDataType_t datatype, int bits, ncclComm_t comm,
                                     tuttiStream_t stream) {
  static_assert(TUTTI_QUANTIZED_BLOCK == Quantization::kBlockElements);
  return guard(__func__, [&] {
    auto communicator = handles::find(comm);
    if (datatype != ncclFloat && datatype != ncclHalf && datatype != ncclBfloat16) {
      fail(ncclInvalidArgument, "quantization is for float, half or bfloat16, not {}",
           checked_type(datatype).name);
    }
    if (bits != 8 && bits != 4) fail(ncclInvalidArgument, "bits is {}, not 8 or 4", bits);
    const Collective call{.in = static_cast<const std::byte*>(sendbuff),
                          .out = static_cast<std::byte*>(recvbuff),
                          .count = count,
                          .type = datatype,
                          .reduction = {bits == 8 ? kSumIn8Bits : kSumIn4Bits}};
    submit_collective(std::move(communicator), call, stream);
  });
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, tuttiStream_t stream) {
  return collective(__func__, Kind::kReduce, {sendbuff, recvbuff, count, datatype, op, root}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, tuttiStream_t stream) {
  return collective(__func__, Kind::kBroadcast, {sendbuff, recvbuff, count, datatype, ncclSum, root}, comm,
                    stream);
}

ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       tuttiStream_t stream) {
  return collective(__func__, Kind::kBroadcast, {buff, buff, count, datatype, ncclSum, root}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               tuttiStream_t stream) {
  return collective(__func__, Kind::kReduceScatter, {sendbuff, recvbuff, recvcount, datatype, op}, comm,
                    stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, tuttiStream_t stream) {
  return collective(__func__, Kind::kAllGather, {sendbuff, recvbuff, sendcount, datatype}, comm, stream);
}

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                        int root, ncclComm_t comm, tuttiStream_t stream) {
  return collective(__func__, Kind::kGather, {sendbuff, recvbuff, sendcount, datatype, ncclSum, root}, comm,
                    stream);
}

ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype,
                         int root, ncclComm_t comm, tuttiStream_t stream) {
  return collective(__func__, Kind::kScatter, {sendbuff, recvbuff, recvcount, datatype, ncclSum, root}, comm,
                    stream);
}

ncclResult_t ncclAllToAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, tuttiStream_t stream) {
  return collective(__func__, Kind::kAllToAll, {sendbuff, recvbuff, count, datatype}, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                          ncclComm_t comm, tuttiStream_t stream) {
  return ncclAllToAll(sendbuff, recvbuff, count, datatype, comm, stream);
}

ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                 ncclRedOp_t op, ncclComm_t comm, tuttiStream_t stream,
                                 const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kAllReduce, {sendbuff, recvbuff, count, datatype, op}, comm, stream,
                    config);
}

ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                              ncclRedOp_t op, int root, ncclComm_t comm, tuttiStream_t stream,
                              const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kReduce, {sendbuff, recvbuff, count, datatype, op, root}, comm, stream,
                    config);
}

ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                 int root, ncclComm_t comm, tuttiStream_t stream,
                                 const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kBroadcast, {sendbuff, recvbuff, count, datatype, ncclSum, root}, comm,
                    stream, config);
}

ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t recvcount,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     tuttiStream_t stream, const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kReduceScatter, {sendbuff, recvbuff, recvcount, datatype, op}, comm,
                    stream, config);
}

ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t sendcount,
                                 ncclDataType_t datatype, ncclComm_t comm, tuttiStream_t stream,
                                 const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kAllGather, {sendbuff, recvbuff, sendcount, datatype}, comm, stream,
                    config);
}

ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                              int root, ncclComm_t comm, tuttiStream_t stream,
                              const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kGather, {sendbuff, recvbuff, sendcount, datatype, ncclSum, root}, comm,
                    stream, config);
}

ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, int root, ncclComm_t comm, tuttiStream_t stream,
                               const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kScatter, {sendbuff, recvbuff, recvcount, datatype, ncclSum, root}, comm,
                    stream, config);
}

ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                                ncclComm_t comm, tuttiStream_t stream, const ncclCollConfig_t* config) {
  return collective(__func__, Kind::kAllToAll, {sendbuff, recvbuff, count, datatype}, comm, stream, config);
}

ncclResult_t ncclAllToAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, tuttiStream_t stream) {
  return guard(__func__, [&] {
    const auto communicator = handles::find(comm);
    const DataType& type = checked_type(datatype);
    const int ranks = communicator->ranks();
    std::vector<Operation> messages(2 * static_cast<std::size_t>(ranks));  // the sends come first
    for (int peer = 0; peer < ranks; ++peer) {
      const auto bytes = [&](const size_t* array, std::string_view name) {
        required(array, name);
        return checked_bytes(array[peer], type);
      };
      messages[peer] = send_of(sendbuff, bytes(sdispls, "sdispls"), bytes(sendcounts, "sendcounts"), peer);
      messages[ranks + peer] =
          receive_of(recvbuff, bytes(rdispls, "rdispls"), bytes(recvcounts, "recvcounts"), datatype, peer);
    }
    for (Operation& message : messages) std::get<Message>(message).in_all_to_all = true;
    group::submit(communicator, messages, stream);
  });
}

ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, tuttiStream_t stream) {
  return ncclAllToAllv(sendbuff, sendcounts, sdispls, recvbuff, recvcounts, rdispls, datatype, comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      tuttiStream_t stream) {
  return guard(__func__, [&] {
    submit_one(send_of(sendbuff, 0, checked_bytes(count, checked_type(datatype)), peer), comm, stream);
  });
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      tuttiStream_t stream) {
  return guard(__func__, [&] {
    submit_one(receive_of(recvbuff, 0, checked_bytes(count, checked_type(datatype)), datatype, peer), comm,
               stream);
  });
}

ncclResult_t ncclGroupStart() { return guard(__func__, group::start); }

ncclResult_t ncclGroupEnd() { return guard(__func__, group::end); }

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo) {
  return guard(__func__, [&] {
    const double microseconds = group::simulate();  // first: the group ends even if the argument is bad
    ncclSimInfo_t& info = required(simInfo, "simInfo");
    if (info.magic != TUTTI_SIM_INFO_MAGIC) {
      fail(ncclInvalidArgument, "simInfo was not initialised with NCCL_SIM_INFO_INITIALIZER");
    }
    info.estimatedTime = static_cast<float>(microseconds);
  });
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return guard(__func__, [&] {
    ncclRedOp_t& result = required(op, "op");
    const std::byte* value = &required(static_cast<const std::byte*>(scalar), "scalar");
    const DataType& type = checked_type(datatype);
    Reduction reduction{.op = kPreMulSum};
    if (residence == ncclScalarDevice) {
      reduction.scalar_address = value;
    } else if (residence == ncclScalarHostImmediate) {
      std::memcpy(&reduction.scalar, value, type.bytes);
    } else {
      fail(ncclInvalidArgument, "residence is neither ncclScalarDevice nor ncclScalarHostImmediate");
    }
    result = handles::find(comm)->operators().create(datatype, reduction);
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return guard(__func__, [&] { handles::find(comm)->operators().destroy(op); });
}
