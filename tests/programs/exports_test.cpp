// The symbols that the libraries export. Existing programs need each of them, so none may be removed.

#include <gmock/gmock.h>
#include <tutti/config.h>

#include <set>

#include "programs/shell.hpp"

namespace tutti::test {
namespace {

constexpr const char* kWithTwins =
    "mscclLoadAlgo mscclRunAlgo mscclUnloadAlgo ncclAllGather ncclAllReduce ncclAllReduceWithBias "
    "ncclAllToAll ncclAllToAllv ncclAlltoAll ncclAlltoAllv ncclBcast ncclBroadcast ncclCommAbort "
    "ncclCommCount ncclCommCuDevice ncclCommDeregister ncclCommDestroy ncclCommFinalize "
    "ncclCommGetAsyncError ncclCommGetUniqueId ncclCommGrow ncclCommInitAll ncclCommInitRank "
    "ncclCommInitRankConfig ncclCommInitRankScalable ncclCommMemStats ncclCommRegister ncclCommResume "
    "ncclCommRevoke ncclCommShrink ncclCommSplit ncclCommSuspend ncclCommUserRank "
    "ncclCommWindowDeregister ncclCommWindowRegister ncclDevCommCreate ncclDevCommDestroy ncclGather "
    "ncclGetErrorString ncclGetLastError ncclGetUniqueId ncclGetVersion ncclGroupEnd ncclGroupSimulateEnd "
    "ncclGroupStart ncclMemAlloc ncclMemFree ncclPutSignal ncclRecv ncclRedOpCreatePreMulSum "
    "ncclRedOpDestroy ncclReduce ncclReduceScatter ncclResetDebugInit ncclScatter ncclSend ncclSignal "
    "ncclWaitSignal ncclWinGetUserPtr "
    "ncclAllGatherConfig ncclAllReduceConfig ncclAlltoAllConfig ncclBroadcastConfig ncclCommQueryProperties "
    "ncclGatherConfig ncclGetLsaDevicePointer ncclGetLsaMultimemDevicePointer ncclGetMultimemDeviceLeInfo "
    "ncclGetPeerDeviceLeInfo ncclGetPeerDevicePointer ncclReduceConfig ncclReduceScatterConfig "
    "ncclScatterConfig ncclSetEncryption";

constexpr const char* kCommDump =
    "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES7_"
    "St4hash"
    "IS7_ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE";

constexpr const char* kBatches =
    "tuttiBatchCreate tuttiBatchDestroy tuttiBatchGetStat tuttiBatchLaunch tuttiBatchRebind";

constexpr const char* kForBindings = "tuttiCommInitRank tuttiCommUsesFnuz tuttiGetBackend";

constexpr const char* kOverlaps =
    "tuttiAllReduceLayerNorm tuttiAllReduceRmsNorm tuttiOverlapCreate tuttiOverlapDestroy "
    "tuttiOverlapGetStat tuttiOverlapLaunch "
    "tuttiOverlapStart tuttiOverlapWait";

constexpr const char* kHostStreams =
    "tuttiStreamCreate tuttiStreamDestroy tuttiStreamLaunchHostFunc tuttiStreamQuery tuttiStreamSynchronize";

std::set<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

TEST(Exports, AreTheApiAndNothingElse) {
  std::set<std::string> expected = words_of(TUTTI_BACKEND_HOST ? kHostStreams : "");
  expected.insert({kCommDump, "tuttiAllReduceQuantized"});
  expected.merge(words_of(kBatches));
  expected.merge(words_of(kForBindings));
  expected.merge(words_of(kOverlaps));
  for (const std::string& name : words_of(kWithTwins)) expected.insert({name, "p" + name});

  for (const std::string name : {"libtutti.so.0", TUTTI_BACKEND_NVIDIA ? "libnccl.so.2" : "librccl.so.1"}) {
    const std::string path = built("lib/" + name);
    EXPECT_THAT(words_of(shell(fmt::format("nm -D --defined-only --format=just-symbols '{}'", path)).output),
                ::testing::ContainerEq(expected));
    const std::string dynamic = shell(fmt::format("env LC_ALL=C readelf -d '{}'", path)).output;
    EXPECT_THAT(dynamic, ::testing::HasSubstr("soname: [" + name));
    EXPECT_THAT(dynamic, ::testing::Not(::testing::HasSubstr("libmpi")));
  }
}

}  // namespace
}  // namespace tutti::test
