// TestComm, which drives all ranks of one communicator in this process through the public API, and the
// fixture and device arrays that go with it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rccl/rccl.h>

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "harness/api.hpp"
#include "harness/guard.hpp"
#include "harness/platform.hpp"
#include "support/environment.hpp"
#include "support/threads.hpp"
#include "support/trial.hpp"

#define EXPECT_OK(call) EXPECT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)
#define ASSERT_OK(call) ASSERT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)
#define SKIP_ACROSS_HOSTS() \
  if (!::tutti::test::test_hosts().empty()) GTEST_SKIP() << "is about ranks on one host"

namespace tutti::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// Skips on a GPU back end without a GPU, and gives every wait a deadline.
class DeviceTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (harness::device_count() == 0) GTEST_SKIP() << "needs a GPU";
  }

 private:
  const char* given_ = std::getenv("TUTTI_TIMEOUT");
  ScopedSetting timeout_{"TUTTI_TIMEOUT", given_ != nullptr ? given_ : "30"};
};

/// Whether a call gave `expected`, with a message that contains `phrase`.
::testing::AssertionResult failed_with(ncclResult_t result, ncclResult_t expected, const std::string& phrase);

inline ncclUniqueId new_id() {
  ncclUniqueId id{};
  EXPECT_OK(ncclGetUniqueId(&id));
  return id;
}

template <class Body>
std::string output_of(Body body) {
  ::testing::internal::CaptureStdout();
  body();
  return ::testing::internal::GetCapturedStdout();
}

/// A different value at each call, so that a copy of one array's guard into the next array's is detected.
std::byte next_guard_value();

/// Device memory with contents, and a guard after them that each read checks. Make and read it while no
/// kernel is waiting: either may wait for the device.
template <class T>
class Array {
 public:
  explicit Array(const std::vector<T>& values)
      : size_(values.size()),
        memory_(harness::allocate_shareable(bytes() + guard_bytes())),
        guard_(memory_.get() + bytes(), guard_bytes(), next_guard_value(), nullptr) {
    write(values);
  }
  Array(std::size_t size, T value) : Array(std::vector<T>(size, value)) {}

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const { return size_; }

  void write(const std::vector<T>& values) const {
    harness::copy(memory_.get(), reinterpret_cast<const std::byte*>(values.data()), bytes(), nullptr);
  }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    harness::copy(reinterpret_cast<std::byte*>(values.data()), memory_.get(), bytes(), nullptr);
    EXPECT_EQ(guard_.changed_bytes(), 0) << "bytes were written past the end of an array";
    return values;
  }

 private:
  [[nodiscard]] std::size_t bytes() const { return size_ * sizeof(T); }
  [[nodiscard]] std::size_t guard_bytes() const { return harness::guard_bytes(bytes(), 8); }

  std::size_t size_;
  harness::Buffer memory_;
  harness::Guard guard_;
};

/// All-reduces `array` in place.
inline ncclResult_t sum(const Array<int>& array, ncclComm_t comm, tuttiStream_t stream) {
  return ncclAllReduce(array.data(), array.data(), array.size(), ncclInt, ncclSum, comm, stream);
}

/// An array for each rank: rank r's is full of first + r.
template <class T>
std::vector<Array<T>> ascending_arrays(int ranks, std::size_t size, T first) {
  std::vector<Array<T>> arrays;
  arrays.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) arrays.emplace_back(size, static_cast<T>(first + rank));
  return arrays;
}

/// The host of each rank, from TEST_HOSTS. The pattern repeats: with "abaa", ranks 1, 5, ... are on host b
/// and the rest on host a. Empty if all ranks are on one host.
std::string test_hosts();

/// The device of each rank of a TestComm, and its per-rank settings.
struct Devices {
  std::vector<int> of_ranks;
  std::map<int, std::string> p2p_levels{};  ///< NCCL_P2P_LEVEL, for some ranks
};

/// All ranks of one communicator, with a stream each. They use device 0 unless Devices are given.
class TestComm {
 public:
  explicit TestComm(const Devices& devices);
  explicit TestComm(int ranks, const std::string& hosts = test_hosts());
  /// Takes over communicators, which are in rank order.
  explicit TestComm(std::vector<ncclComm_t> comms);
  TestComm(const TestComm&) = delete;
  TestComm& operator=(const TestComm&) = delete;
  ~TestComm();

  [[nodiscard]] int size() const { return static_cast<int>(comms_.size()); }
  [[nodiscard]] ncclComm_t comm(int rank) const { return comms_.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] tuttiStream_t stream(int rank) const {
    return streams_.at(static_cast<std::size_t>(rank)).get();
  }
  [[nodiscard]] int device(int rank) const { return devices_.empty() ? 0 : devices_.at(rank); }
  [[nodiscard]] bool fnuz() const { return fnuz_; }

  /// Runs `body(rank)` on a thread for each rank, which then waits for its stream.
  template <class Body>
  void each(Body body) const {
    in_parallel(size(), [&](int rank) {
      harness::use_device(device(rank));
      body(rank);
      harness::synchronize(stream(rank));
    });
  }

  /// `make(rank)` for each rank, with its device current.
  template <class Make>
  [[nodiscard]] auto on_each_device(Make make) const {
    std::vector<decltype(make(0))> made;
    for (int rank = 0; rank < size(); ++rank) {
      harness::use_device(device(rank));
      made.push_back(make(rank));
    }
    harness::use_device(device(0));
    return made;
  }

  /// A value of ncclCommDump, as JSON.
  [[nodiscard]] std::string dump_value(int rank, const std::string& name) const;
  [[nodiscard]] ncclResult_t pending_error(int rank) const;
  /// Waits for the rank's stream and returns its asynchronous error.
  [[nodiscard]] ncclResult_t outcome(int rank) const;

  /// Makes the calls back to back, with no wait in between, and checks them all. The ranks whose bits are
  /// set in `registering` register their buffers first. Rank r makes groups of `grouped[r]` calls.
  [[nodiscard]] ::testing::AssertionResult run(std::span<const Scenario> scenarios, unsigned registering = 0,
                                               const std::vector<std::size_t>& grouped = {});
  [[nodiscard]] ::testing::AssertionResult run(const Scenario& scenario) { return run({&scenario, 1}); }

 private:
  void issue(Trial& trial, int rank, std::byte* allocation) const;

  bool fnuz_ = harness::describe_device().fnuz;
  bool sums_in_rank_order_ = test_hosts().empty();  ///< sums match a rank-order sum bit for bit
  std::vector<int> devices_;
  std::vector<harness::Stream> streams_;
  std::vector<ncclComm_t> comms_;
};

}  // namespace tutti::test
