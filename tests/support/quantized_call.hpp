// One quantized all-reduce on a TestComm, with all that must hold afterwards.
#pragma once

#include <tutti/quantized.h>

#include <functional>

#include "harness/quantized_sum.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {

class QuantizedCall {
 public:
  using Bytes = std::vector<std::byte>;

  /// The inputs start as draws from the normal distribution.
  QuantizedCall(const TestComm& world, ncclDataType_t type, int bits, std::size_t count)
      : world_(world), numbers_(numbers_of(type)), bits_(bits), count_(count) {
    for (int rank = 0; rank < world.size(); ++rank)
      inputs_.push_back(harness::normal_elements(numbers_, count, static_cast<unsigned>(rank)));
  }

  /// Replaces each input element with `change(rank, index, value)`.
  void change_inputs(const std::function<double(int, std::size_t, double)>& change) {
    for (int rank = 0; rank < world_.size(); ++rank) {
      for (std::size_t i = 0; i < count_; ++i)
        numbers_.store(inputs_[rank].data(), i, numbers_.encode(change(rank, i, value(inputs_[rank], i))));
    }
  }

  /// Returns the result, and expects it to be within the bound and the same on all ranks. Each rank's
  /// buffers start `rank * skew` bytes into their allocations. Nothing else in those may change.
  Bytes run(bool in_place = false, std::size_t skew = 0) const {  // NOLINT(modernize-use-nodiscard)
    const auto skewed = [&](int rank, Bytes bytes) {
      bytes.insert(bytes.begin(), rank * skew, std::byte{0x5a});
      return bytes;
    };
    const Bytes nans(inputs_[0].size(), std::byte{0xff});
    const auto in = world_.on_each_device([&](int rank) { return Array(skewed(rank, inputs_[rank])); });
    const auto other = world_.on_each_device([&](int rank) { return Array(skewed(rank, nans)); });
    const auto& out = in_place ? in : other;
    world_.each([&](int rank) {
      EXPECT_OK(tuttiAllReduceQuantized(in[rank].data() + rank * skew, out[rank].data() + rank * skew, count_,
                                        numbers_.type(), bits_, world_.comm(rank), world_.stream(rank)));
    });

    SCOPED_TRACE(::testing::Message() << count_ << " " << harness::kTypeNames.at(numbers_.type()) << " in "
                                      << bits_ << " bits on " << world_.size() << " ranks");
    Bytes result = out[0].read();
    EXPECT_THAT(reference().find_wrong(result), ::testing::IsEmpty());
    for (int rank = 0; rank < world_.size(); ++rank) {
      EXPECT_OK(world_.outcome(rank));
      EXPECT_TRUE(out[rank].read() == skewed(rank, result)) << "rank " << rank;
      EXPECT_TRUE(in_place || in[rank].read() == skewed(rank, inputs_[rank])) << "rank " << rank;
    }
    return result;
  }

  [[nodiscard]] harness::QuantizedSum reference() const { return {numbers_, bits_, inputs_}; }
  [[nodiscard]] const Bytes& input(int rank) const { return inputs_.at(rank); }
  [[nodiscard]] double value(const Bytes& elements, std::size_t index) const {
    return numbers_.decode(numbers_.load(elements.data(), index));
  }

 private:
  const TestComm& world_;
  const harness::Numbers& numbers_;
  int bits_;
  std::size_t count_;
  std::vector<Bytes> inputs_;
};

}  // namespace tutti::test
