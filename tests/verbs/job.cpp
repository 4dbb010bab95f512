#include "verbs/job.hpp"

#include <fstream>
#include <numeric>

#include "programs/shell.hpp"

namespace tutti::test {
namespace {

void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }

[[noreturn]] void end_rank() { std::exit(::testing::Test::HasFailure() ? 1 : 0); }

/// What went wrong with a process that has this status from waitpid(); empty if nothing did.
std::string fault_of(int status) {
  if (WIFSIGNALED(status)) return fmt::format("ended by a signal: {}", strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exited with {}", WEXITSTATUS(status));
}

/// Waits for the processes, which are in rank order, and kills those that are late. Returns a line for each
/// fault.
std::string await_ranks(std::vector<pid_t> processes, const Rank::Shared& shared) {
  constexpr double kAfterAFault = 10;  // the other ranks may be waiting for the failed one in a barrier
  auto deadline = static_cast<double>(env_or("JOB_SECONDS", 180));
  std::string faults;
  for (const Stopwatch time; std::ranges::max(processes) != 0; pause_briefly()) {
    const bool late = time.seconds() > deadline;
    for (std::size_t rank = 0; rank < processes.size(); ++rank) {
      if (processes[rank] == 0) continue;
      if (late) kill(processes[rank], SIGKILL);
      int status = 0;
      if (waitpid(processes[rank], &status, late ? 0 : WNOHANG) == 0) continue;
      processes[rank] = 0;
      if (shared.killed.at(rank) || fault_of(status).empty()) continue;
      faults += fmt::format("Rank {} {}.\n", rank, late ? "did not end" : fault_of(status));
      deadline = std::min(deadline, time.seconds() + kAfterAFault);
    }
  }
  return faults;
}

std::vector<int> numbers_from(int first, std::size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

int rank_in(ncclComm_t comm) {
  int rank = 0;
  EXPECT_OK(ncclCommUserRank(comm, &rank));
  return rank;
}

}  // namespace

Rank::Rank(int number, int ranks, Shared& shared) : index(number), count(ranks), shared_(shared) {
  shared.processes.at(index) = getpid();
  setenv("NCCL_HOSTID", std::to_string(index).c_str(), 1);
  setenv("FI_VERBS_IFACE", index % 2 == 0 ? "roce0" : "roce1", 1);
}

ncclResult_t Rank::join(ncclComm_t& comm) {
  if (index == 0) shared_.id = new_id();
  barrier();
  const ncclUniqueId id = shared_.id;
  barrier();
  return ncclCommInitRank(&comm, count, id, index);
}

ncclComm_t Rank::join_over_verbs() {
  ncclComm_t comm = nullptr;
  EXPECT_OK(join(comm));
  if (comm == nullptr) end_rank();
  EXPECT_THAT(transport_of(comm), ::testing::HasSubstr("verbs;ofi_rxm on rxe"));
  if (::testing::Test::HasFailure()) end_rank();
  return comm;
}

void Rank::barrier() {
  ++shared_.arrivals;
  for (++barriers_; shared_.arrivals < barriers_ * count;) pause_briefly();
}

void Rank::signal(int rank, int number) const { EXPECT_EQ(kill(shared_.processes.at(rank), number), 0); }

void Rank::die() const {
  shared_.killed.at(index) = !::testing::Test::HasFailure();
  signal(index, SIGKILL);
}

std::string run_job(int ranks, const std::function<void(Rank&)>& body) {
  if (::testing::Test::HasFailure()) return {};  // the ranks would inherit the failure
  const auto shared = map_shared<Rank::Shared>();
  const int log = memfd_create("output", 0);
  fcntl(log, F_SETFL, O_APPEND);
  static_cast<void>(std::fflush(nullptr));
  std::vector<pid_t> processes;
  for (int number = 0; number < ranks; ++number) {
    const pid_t process = fork();
    if (process < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (process == 0) {
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(log, stream);
      Rank rank(number, ranks, *shared);
      [&]() noexcept { body(rank); }();  // an exception must not return to GoogleTest's loop
      end_rank();
    }
    processes.push_back(process);
  }

  const std::string faults = await_ranks(processes, *shared);
  std::ostringstream output;
  output << std::ifstream(fmt::format("/proc/self/fd/{}", log)).rdbuf();
  close(log);
  fmt::print("{}", output.str());
  if (!faults.empty()) ADD_FAILURE() << faults;
  return output.str();
}

void network(const std::string& action) {
  const Outcome outcome = shell(fmt::format("'{}' {}", NETWORK_SCRIPT, action));
  ASSERT_EQ(outcome.code, 0) << outcome.output;
}

std::uint64_t packets_sent(int nic) {
  const std::string counters = fmt::format("/sys/class/infiniband/rxe{}/ports/1/hw_counters/", nic);
  std::ofstream(counters + "lifespan") << 0;  // or the kernel may give a cached value
  std::uint64_t packets = 0;
  EXPECT_TRUE(std::ifstream(counters + "sent_pkts") >> packets);
  return packets;
}

std::string transport_of(ncclComm_t comm) {
  std::unordered_map<std::string, std::string> dump;
  EXPECT_OK(ncclCommDump(comm, dump));
  return dump["transport"];
}

ncclResult_t result_of(ncclComm_t comm, ncclResult_t returned) {
  harness::synchronize(nullptr);
  if (returned == ncclSuccess) {
    EXPECT_OK(ncclCommGetAsyncError(comm, &returned));
  }
  return returned;
}

ncclResult_t checked_sum(ncclComm_t comm, std::size_t count) {
  static int calls = 0;  // so that no two calls have the same data
  int ranks = 0;
  EXPECT_OK(ncclCommCount(comm, &ranks));
  std::vector<int> data = numbers_from(++calls + rank_in(comm), count);
  const ncclResult_t result =
      result_of(comm, ncclAllReduce(data.data(), data.data(), count, ncclInt, ncclSum, comm, nullptr));
  std::vector<int> sums = numbers_from(calls, count);
  for (int& sum : sums) sum = sum * ranks + ranks * (ranks - 1) / 2;
  EXPECT_TRUE(result != ncclSuccess || data == sums) << "wrong sums of " << count << " numbers";
  if (result != ncclSuccess) calls = 0;  // ranks may fail in different calls
  return result;
}

ncclResult_t checked_message(ncclComm_t comm, int from, int to, std::size_t count) {
  const std::vector<int> sent = numbers_from(static_cast<int>(count), count);
  if (rank_in(comm) == from) return result_of(comm, ncclSend(sent.data(), count, ncclInt, to, comm, nullptr));
  if (rank_in(comm) != to) return ncclSuccess;
  std::vector<int> received(count);
  const ncclResult_t result = result_of(comm, ncclRecv(received.data(), count, ncclInt, from, comm, nullptr));
  EXPECT_TRUE(result != ncclSuccess || received == sent) << "a wrong message of " << count << " numbers";
  return result;
}

}  // namespace tutti::test
