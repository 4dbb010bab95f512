// Bad arguments must give an error with a message, touch no buffer, and leave the communicator usable.

#include <cstdint>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

class Arguments : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    world = std::make_unique<TestComm>(2);
    memory = std::make_unique<Array<int>>(64, 5);
    comm = world->comm(1);
    stream = world->stream(1);
    in = memory->data();
    out = in + 32;
  }

  void TearDown() override {
    if (IsSkipped()) return;
    EXPECT_TRUE(world->run({{.count = 1000, .ranks = 2}}));
    EXPECT_THAT(memory->read(), ::testing::Each(5));
  }

  static ::testing::AssertionResult refused(ncclResult_t result, const std::string& phrase) {
    return failed_with(result, ncclInvalidArgument, phrase);
  }

  std::unique_ptr<TestComm> world;
  std::unique_ptr<Array<int>> memory;
  ncclComm_t comm = nullptr;
  tuttiStream_t stream = nullptr;
  int* in = nullptr;
  int* out = nullptr;
};

TEST_F(Arguments, TypeOperatorRootAndPeer) {
  EXPECT_TRUE(
      refused(ncclAllReduce(in, out, 4, ncclNumTypes, ncclSum, comm, stream), "ncclAllReduce: datatype 12"));
  EXPECT_TRUE(refused(ncclAllReduce(in, out, 4, ncclInt, ncclNumOps, comm, stream), "operator 5"));
  EXPECT_TRUE(refused(ncclReduce(in, out, 4, ncclInt, ncclSum, 2, comm, stream), "root 2"));
  EXPECT_TRUE(refused(ncclGather(in, out, 0, ncclInt, -1, comm, stream), "root -1"));
  EXPECT_TRUE(refused(ncclSend(in, 4, ncclInt, 2, comm, stream), "peer 2"));
  EXPECT_TRUE(refused(ncclRecv(out, 4, ncclInt, -1, comm, stream), "peer -1"));
}

TEST_F(Arguments, MissingBuffers) {
  EXPECT_TRUE(refused(ncclAllGather(nullptr, out, 4, ncclInt, comm, stream), "sendbuff is NULL"));
  EXPECT_TRUE(refused(ncclReduce(in, nullptr, 4, ncclInt, ncclSum, 1, comm, stream), "recvbuff is NULL"));
  EXPECT_TRUE(refused(ncclRecv(nullptr, 4, ncclInt, 0, comm, stream), "recvbuff is NULL"));
  const std::array<std::size_t, 2> zeros{};
  EXPECT_TRUE(refused(
      ncclAllToAllv(in, zeros.data(), zeros.data(), out, nullptr, zeros.data(), ncclInt, comm, stream),
      "recvcounts is NULL"));
  world->each([&](int rank) {
    EXPECT_OK(ncclAllReduce(nullptr, nullptr, 0, ncclInt, ncclSum, world->comm(rank), world->stream(rank)));
  });
}

TEST_F(Arguments, OnlyTheRootNeedsTheRootsBuffer) {
  const auto data = ascending_arrays(2, 2, 1);
  const Array<int> gathered(4, 0);
  world->each([&](int rank) {
    int* own = data[rank].data();
    int* roots = rank == 0 ? gathered.data() : nullptr;
    EXPECT_OK(ncclGather(own, roots, 2, ncclInt, 0, world->comm(rank), world->stream(rank)));
    EXPECT_OK(ncclReduce(own, roots, 1, ncclInt, ncclSum, 0, world->comm(rank), world->stream(rank)));
    EXPECT_OK(ncclScatter(roots, own, 2, ncclInt, 0, world->comm(rank), world->stream(rank)));
    EXPECT_OK(ncclBroadcast(roots, own, 1, ncclInt, 0, world->comm(rank), world->stream(rank)));
  });
  EXPECT_THAT(gathered.read(), ::testing::ElementsAre(3, 1, 2, 2));
  EXPECT_THAT(data[1].read(), ::testing::ElementsAre(3, 2));
}

TEST_F(Arguments, ImpossibleCounts) {
  EXPECT_TRUE(refused(ncclAllReduce(in, in, SIZE_MAX, ncclInt, ncclSum, comm, stream), "negative"));
  EXPECT_TRUE(refused(ncclSend(in, SIZE_MAX / 4 + 2, ncclInt, 0, comm, stream), "negative"));
}

TEST_F(Arguments, CommunicatorsThatAreNone) {
  ncclComm_t stale = TestComm(1).comm(0);
  int answer = 0;
  EXPECT_TRUE(refused(ncclAllReduce(in, out, 4, ncclInt, ncclSum, nullptr, stream), "NULL"));
  EXPECT_TRUE(refused(ncclAllReduce(in, out, 4, ncclInt, ncclSum, stale, stream), "destroyed"));
  EXPECT_TRUE(refused(ncclCommDestroy(stale), "destroyed"));
  EXPECT_TRUE(refused(ncclCommCount(reinterpret_cast<ncclComm_t>(&answer), &answer), "never was one"));
  EXPECT_TRUE(refused(ncclCommCount(comm, nullptr), "NULL"));
}

TEST_F(Arguments, AnOperatorServesOneCommunicatorAndType) {
  ncclRedOp_t op = ncclSum;
  int scalar = 2;
  ASSERT_OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt, ncclScalarHostImmediate, comm));
  EXPECT_TRUE(
      refused(ncclAllReduce(in, out, 4, ncclFloat, op, comm, stream), "made for int32, not for float"));
  EXPECT_TRUE(refused(ncclAllReduce(in, out, 4, ncclInt, op, world->comm(0), stream), "this communicator"));
  ASSERT_OK(ncclRedOpDestroy(op, comm));
  EXPECT_TRUE(refused(ncclAllReduce(in, out, 4, ncclInt, op, comm, stream), "this communicator"));
  EXPECT_TRUE(refused(ncclRedOpDestroy(ncclSum, comm), "operator 0"));
  EXPECT_TRUE(
      refused(ncclRedOpCreatePreMulSum(&op, nullptr, ncclInt, ncclScalarDevice, comm), "scalar is NULL"));
}

}  // namespace
}  // namespace tutti::test
