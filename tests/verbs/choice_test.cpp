// Which NIC init takes, and when it falls back to TCP.

#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "verbs/job.hpp"

namespace tutti::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

constexpr const char* kTcp = "(tcp|net)(;ofi_rxm)? on eth0";

int fallback_warnings(const std::string& output) {
  int count = 0;
  for (std::size_t at = 0; (at = output.find("falling back to", at)) != std::string::npos; ++at) ++count;
  return count;
}

/// Makes, uses and destroys a communicator whose transport must match the regular expression.
void expect_transport(Rank& rank, const std::string& transport) {
  ncclComm_t comm = nullptr;
  ASSERT_OK(rank.join(comm));
  EXPECT_THAT(transport_of(comm), ContainsRegex(transport));
  EXPECT_OK(checked_sum(comm, 20'000));
  EXPECT_OK(ncclCommDestroy(comm));
}

struct Choice {
  const char* test_name;
  const char* setting;
  const char* value;
  std::optional<int> nic;  ///< none for TCP
};

class Settings : public VerbsTest, public ::testing::WithParamInterface<Choice> {};

TEST_P(Settings, ChooseTheNic) {
  const Choice choice = GetParam();
  const ScopedSetting setting(choice.setting, choice.value);
  const std::array before{packets_sent(0), packets_sent(1)};
  run_job(2, [&](Rank& rank) {
    unsetenv("FI_VERBS_IFACE");
    expect_transport(rank, choice.nic ? "verbs;ofi_rxm on rxe" + std::to_string(*choice.nic) : kTcp);
  });
  for (const int nic : {0, 1})
    EXPECT_EQ(packets_sent(nic) > before.at(nic), nic == choice.nic) << "rxe" << nic;
}

INSTANTIATE_TEST_SUITE_P(Nccl, Settings,
                         ::testing::ValuesIn(std::vector<Choice>{
                             {"first", "NCCL_IB_HCA", "rxe0", 0},
                             {"second", "NCCL_IB_HCA", "rxe1", 1},
                             {"list", "NCCL_IB_HCA", "mlx5,rxe1", 1},
                             {"not_first", "NCCL_IB_HCA", "^rxe0", 1},
                             {"not_second", "NCCL_IB_HCA", "^=rxe1", 0},
                             {"not_prefix", "NCCL_IB_HCA", "^rxe", {}},
                             {"exact", "NCCL_IB_HCA", "=rxe1", 1},
                             {"exact_is_no_prefix", "NCCL_IB_HCA", "=rxe", {}},
                             {"port", "NCCL_IB_HCA", "=rxe0:2,rxe1:1", 1},
                             {"not_port", "NCCL_IB_HCA", "^rxe0:1,rxe1:2", 1},
                             {"socket", "NCCL_NET", "Socket", {}},
                             {"disable", "NCCL_IB_DISABLE", "1", {}},
                         }),
                         [](const auto& choice) { return choice.param.test_name; });

using Fallback = VerbsTest;

TEST_F(Fallback, IsNotTakenWithNothingSet) {
  const std::string output = run_job(3, [](Rank& rank) {
    unsetenv("FI_VERBS_IFACE");
    expect_transport(rank, "verbs;ofi_rxm on rxe");
  });
  EXPECT_EQ(fallback_warnings(output), 0);
}

TEST_F(Fallback, FromANicThatLosesEverything) {
  network("cut");
  const std::string output = run_job(3, [](Rank& rank) { expect_transport(rank, kTcp); });
  EXPECT_EQ(fallback_warnings(output), 1);
  EXPECT_THAT(output, ContainsRegex("rxe[01]"));
}

TEST_F(Fallback, FromPortsThatAreDown) {
  network("down");
  const std::string output = run_job(2, [](Rank& rank) { expect_transport(rank, kTcp); });
  EXPECT_EQ(fallback_warnings(output), 1);
  EXPECT_THAT(output, HasSubstr("rxe0:1 (its link is down)"));
}

TEST_F(Fallback, FromNicsThatLibfabricDoesNotOffer) {
  const std::string output = run_job(2, [](Rank& rank) {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);  // as in a container that was not given the devices
    ASSERT_EQ(mount("none", "/dev/infiniband", "tmpfs", 0, nullptr), 0);
    expect_transport(rank, kTcp);
  });
  EXPECT_EQ(fallback_warnings(output), 1);
  EXPECT_THAT(output, HasSubstr("rxe0:1 (libfabric does not offer it"));
}

TEST_F(Fallback, FromPortsWithoutAnIpAddress) {
  const std::string output = run_job(2, [](Rank& rank) {
    setenv("FI_VERBS_IFACE", "eth0", 1);  // hides their addresses
    expect_transport(rank, "verbs;ofi_rxd on rxe");
  });
  EXPECT_EQ(fallback_warnings(output), 1);
  EXPECT_THAT(output, HasSubstr("needs an IP address"));
}

/// The limit in KiB, and whether only rank 1 has it.
using Limit = std::tuple<rlim_t, bool>;

class LockedMemory : public VerbsTest, public ::testing::WithParamInterface<Limit> {};

TEST_P(LockedMemory, SufficesOrIsNamedInAFallbackOrAnError) {
  const auto over_verbs = map_shared<bool>();
  const std::string output = run_job(3, [&](Rank& rank) {
    constexpr uid_t kNobody = 65534;  // root has no limit
    if (const auto [kibibytes, only_one] = GetParam(); !only_one || rank.index == 1) {
      const rlimit limit{kibibytes * 1024, kibibytes * 1024};
      ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    }
    ASSERT_EQ(setuid(kNobody), 0);

    ncclComm_t comm = nullptr;
    ncclResult_t result = rank.join(comm);
    if (result == ncclSuccess) result = checked_sum(comm, 300'000);
    for (int from = 0; from < rank.count && result == ncclSuccess; ++from)
      result = checked_message(comm, from, (from + 1) % rank.count, 20'000);
    if (result != ncclSuccess) {
      EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("ulimit -l"));
    } else if (rank.index == 0) {
      *over_verbs = transport_of(comm).find("verbs") != std::string::npos;
    }
    rank.barrier();
    ncclCommAbort(comm);
  });
  EXPECT_LE(fallback_warnings(output), *over_verbs ? 0 : 1);
  EXPECT_EQ(output.find("ulimit -l") == std::string::npos, *over_verbs);
}

INSTANTIATE_TEST_SUITE_P(Ulimit, LockedMemory,
                         ::testing::Combine(::testing::Values(64, 16 << 10, 32 << 10, 64 << 10),
                                            ::testing::Bool()),
                         [](const auto& limit) {
                           return std::to_string(std::get<0>(limit.param)) +
                                  (std::get<1>(limit.param) ? "KiB_on_one" : "KiB_on_all");
                         });

}  // namespace
}  // namespace tutti::test
