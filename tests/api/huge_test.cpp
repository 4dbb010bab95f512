// Counts and offsets past 2^32.

#include <unistd.h>

#include "support/test_comm.hpp"
#include "workload.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kFourGiB = std::size_t{1} << 32;

class Huge : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    const auto host = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    if (harness::free_device_memory().value_or(host) < 4 * kFourGiB) GTEST_SKIP() << "needs 16 GiB of memory";
  }
};

TEST_F(Huge, EveryByteIsRight) {
  const TestComm world(2);
  const std::array<harness::Buffer, 2> buffers{harness::allocate(kFourGiB + 6),
                                               harness::allocate(kFourGiB + 6)};
  const auto check = [&](const Case& call, const auto& issue, int first_checked) {
    const perf::Workload workload(call, false);
    world.each([&](int rank) {
      const harness::Layout layout = layout_of(call, rank);
      std::byte* in = buffers.at(rank).get() + layout.in_place_in;
      workload.write_input(in, layout.in_count, rank, 0, world.stream(rank));
    });
    world.each([&](int rank) { issue(rank, buffers.at(rank).get(), call.count); });
    world.each([&](int rank) {
      EXPECT_OK(world.outcome(rank));
      if (rank < first_checked) return;
      EXPECT_EQ(
          workload.count_wrong(buffers.at(rank).get(), layout_of(call, rank).segments, 0, world.stream(rank)),
          0)
          << name_of(call.pattern);
    });
  };

  check(
      {Pattern::kAllReduce, kFourGiB + 5, ncclUint8, ncclSum, 0, 2},
      [&](int rank, std::byte* data, std::size_t count) {
        EXPECT_OK(ncclAllReduce(data, data, count, ncclUint8, ncclSum, world.comm(rank), world.stream(rank)));
      },
      0);
  check(
      {Pattern::kAllGather, kFourGiB / 2 + 3, ncclUint8, ncclSum, 0, 2},
      [&](int rank, std::byte* data, std::size_t count) {
        EXPECT_OK(
            ncclAllGather(data + rank * count, data, count, ncclUint8, world.comm(rank), world.stream(rank)));
      },
      0);
  check(
      {Pattern::kSendRecv, kFourGiB + 5, ncclUint8, ncclSum, 0, 2},
      [&](int rank, std::byte* data, std::size_t count) {
        EXPECT_OK(rank == 0 ? ncclSend(data, count, ncclUint8, 1, world.comm(0), world.stream(0))
                            : ncclRecv(data, count, ncclUint8, 0, world.comm(1), world.stream(1)));
      },
      1);
}

}  // namespace
}  // namespace tutti::test
