// tutti/stream.h. Built for the host back end only.

#include <tutti/stream.h>

#include "support/test_comm.hpp"

namespace tutti::test {
namespace {

using HostStreams = DeviceTest;

TEST_F(HostStreams, ACallReturnsAtOnceAndRunsInOrderWithTheCallersFunctions) {
  const TestComm world(2);
  std::array<int, 2> data{1, 2};
  const auto times_ten = [](void* value) { *static_cast<int*>(value) *= 10; };
  ASSERT_OK(tuttiStreamLaunchHostFunc(world.stream(0), times_ten, &data.at(0)));
  ASSERT_OK(ncclAllReduce(&data.at(0), &data.at(0), 1, ncclInt, ncclSum, world.comm(0), world.stream(0)));
  ASSERT_OK(tuttiStreamLaunchHostFunc(world.stream(0), times_ten, &data.at(0)));
  EXPECT_EQ(tuttiStreamQuery(world.stream(0)), ncclInProgress);  // rank 1 has not called yet

  ASSERT_OK(ncclAllReduce(&data.at(1), &data.at(1), 1, ncclInt, ncclSum, world.comm(1), nullptr));
  EXPECT_EQ(data[1], 12);  // on the NULL stream it is done on return
  ASSERT_OK(tuttiStreamSynchronize(world.stream(0)));
  EXPECT_OK(tuttiStreamQuery(world.stream(0)));
  EXPECT_EQ(data[0], 120);
}

TEST_F(HostStreams, DestroyRunsWhatIsQueued) {
  tuttiStream_t stream = nullptr;
  int runs = 0;
  ASSERT_OK(tuttiStreamCreate(&stream));
  for (int i = 0; i < 100; ++i)
    ASSERT_OK(tuttiStreamLaunchHostFunc(stream, [](void* count) { ++*static_cast<int*>(count); }, &runs));
  EXPECT_TRUE(failed_with(tuttiStreamLaunchHostFunc(stream, nullptr, nullptr), ncclInvalidArgument,
                          "function is NULL"));
  ASSERT_OK(tuttiStreamDestroy(stream));
  EXPECT_EQ(runs, 100);
}

TEST_F(HostStreams, ManyMoreRanksThanCores) {
  std::vector<Scenario> scenarios;
  for (const Pattern pattern : kCollectives) scenarios.push_back({{pattern, 301, ncclFloat, ncclSum, 0, 33}});
  scenarios.push_back({{Pattern::kAllToAllv, 301, ncclFloat, ncclSum, 0, 33}, true});
  EXPECT_TRUE(TestComm(33).run(scenarios));
}

}  // namespace
}  // namespace tutti::test
