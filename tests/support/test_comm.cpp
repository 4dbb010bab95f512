#include "support/test_comm.hpp"

#include <atomic>

namespace tutti::test {
namespace {

/// Makes `call(i)` for i below `count`, in groups of `group` if that is more than 1.
template <class Call>
void in_groups(std::size_t count, std::size_t group, Call call) {
  for (std::size_t i = 0; i < count; ++i) {
    if (group > 1 && i % group == 0) ncclGroupStart();
    call(i);
    if (group > 1 && ((i + 1) % group == 0 || i + 1 == count)) harness::Api{}.check(ncclGroupEnd());
  }
}

}  // namespace

::testing::AssertionResult failed_with(ncclResult_t result, ncclResult_t expected,
                                       const std::string& phrase) {
  const std::string message = ncclGetLastError(nullptr);
  if (result == expected && message.find(phrase) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "wanted code " << expected << " and \"" << phrase << "\", got code "
                                       << result << " and \"" << message << '"';
}

std::byte next_guard_value() {
  static std::atomic<int> made;
  return harness::guard_value(made++ % 64);
}

std::string test_hosts() {
  const char* hosts = std::getenv("TEST_HOSTS");
  return hosts != nullptr ? hosts : "";
}

TestComm::TestComm(std::vector<ncclComm_t> comms) : comms_(std::move(comms)) {
  for (int rank = 0; rank < size(); ++rank) streams_.push_back(harness::create_stream());
}

TestComm::TestComm(int ranks, const std::string& hosts)
    : TestComm(std::vector<ncclComm_t>(static_cast<std::size_t>(ranks))) {
  const harness::Api api;
  if (hosts.empty()) {
    api.check(ncclCommInitAll(comms_.data(), ranks, std::vector(comms_.size(), 0).data()));
    return;
  }
  sums_in_rank_order_ = std::getenv("TUTTI_REPRODUCIBLE") != nullptr;
  const ncclUniqueId id = new_id();
  ncclGroupStart();
  for (int rank = 0; rank < ranks; ++rank) {
    const ScopedSetting host("NCCL_HOSTID", {hosts[rank % hosts.size()]});
    EXPECT_OK(ncclCommInitRank(&comms_[rank], ranks, id, rank));
  }
  api.check(ncclGroupEnd());
}

TestComm::TestComm(const Devices& devices) : devices_(devices.of_ranks), comms_(devices_.size()) {
  streams_ = on_each_device([](int) { return harness::create_stream(); });
  if (devices.p2p_levels.empty()) {
    harness::Api{}.check(ncclCommInitAll(comms_.data(), size(), devices_.data()));
    return;
  }
  const ncclUniqueId id = new_id();
  ncclGroupStart();
  const auto results = on_each_device([&](int rank) {
    const ScopedSetting level("NCCL_P2P_LEVEL",
                              devices.p2p_levels.contains(rank) ? devices.p2p_levels.at(rank) : "");
    return ncclCommInitRank(&comms_[rank], size(), id, rank);
  });
  EXPECT_THAT(results, ::testing::Each(ncclSuccess));
  harness::Api{}.check(ncclGroupEnd());
}

std::string TestComm::dump_value(int rank, const std::string& name) const {
  std::unordered_map<std::string, std::string> facts;
  EXPECT_OK(ncclCommDump(comm(rank), facts));
  return facts[name];
}

TestComm::~TestComm() {
  for (ncclComm_t comm : comms_) ncclCommAbort(comm);  // a test may have aborted it already
}

ncclResult_t TestComm::outcome(int rank) const {
  harness::synchronize(stream(rank));
  return pending_error(rank);
}

ncclResult_t TestComm::pending_error(int rank) const {
  ncclResult_t state = ncclInternalError;
  const ncclResult_t asked = ncclCommGetAsyncError(comm(rank), &state);
  return asked == ncclSuccess ? state : asked;
}

void TestComm::issue(Trial& trial, int rank, std::byte* allocation) const {
  const harness::Api api;
  const Case& call = trial.call();
  Trial::Rank& buffers = trial.rank(rank);
  harness::CallArgs site{comm(rank), rank, stream(rank), allocation + buffers.in, allocation + buffers.out,
                         call.op};
  if (call.op == harness::kMulSum) {
    api.check(
        ncclRedOpCreatePreMulSum(&site.op, &buffers.scalar, call.type, ncclScalarHostImmediate, site.comm));
  }
  api.issue(call, trial.numbers().size(), site);
  if (call.op == harness::kMulSum) api.check(ncclRedOpDestroy(site.op, site.comm));
}

::testing::AssertionResult TestComm::run(std::span<const Scenario> scenarios, unsigned registering,
                                         const std::vector<std::size_t>& grouped) {
  constexpr std::size_t kAlignment = 256;
  std::vector<Trial> trials;
  std::vector<std::size_t> offsets;  // of each Trial::Rank::allocation in its rank's device memory
  std::vector<std::vector<std::byte>> images(comms_.size());
  for (Scenario scenario : scenarios) {
    scenario.exact_inputs = scenario.exact_inputs || !sums_in_rank_order_;
    Trial& trial = trials.emplace_back(scenario, fnuz_);
    for (int rank = 0; rank < size(); ++rank) {
      std::vector<std::byte>& image = images[rank];
      image.resize((image.size() / kAlignment + 1) * kAlignment);
      offsets.push_back(image.size());
      image.insert(image.end(), trial.rank(rank).allocation.begin(), trial.rank(rank).allocation.end());
    }
  }
  const auto offset = [&](std::size_t trial, int rank) { return offsets[trial * comms_.size() + rank]; };

  const auto memory = on_each_device([&](int rank) { return Array(images[rank]); });
  std::vector<void*> handles(comms_.size());
  for (int rank = 0; rank < size() && registering >> rank != 0; ++rank) {
    if ((registering >> rank & 1) == 0) continue;
    EXPECT_OK(ncclCommRegister(comm(rank), memory[rank].data(), memory[rank].size(), &handles[rank]));
  }
  each([&](int rank) {
    in_groups(trials.size(), grouped.empty() ? 1 : grouped.at(static_cast<std::size_t>(rank)),
              [&](std::size_t i) { issue(trials[i], rank, memory[rank].data() + offset(i, rank)); });
  });
  for (int rank = 0; rank < size(); ++rank) {
    if (outcome(rank) != ncclSuccess) return ::testing::AssertionFailure() << ncclGetLastError(nullptr);
    EXPECT_OK(ncclCommDeregister(comm(rank), handles[rank]));
  }

  images = on_each_device([&](int rank) { return memory[rank].read(); });
  for (std::size_t i = 0; i < trials.size(); ++i) {
    for (int rank = 0; rank < size(); ++rank) {
      std::vector<std::byte>& allocation = trials[i].rank(rank).allocation;
      std::copy_n(&images[rank][offset(i, rank)], allocation.size(), allocation.begin());
    }
    if (auto verdict = trials[i].verdict(); !verdict) return verdict;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tutti::test
