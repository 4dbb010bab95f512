// Copies to and from host memory in the place of a collective.

#include <algorithm>
#include <vector>

#include "library.hpp"
#include "results.hpp"

namespace tutti::perf {
namespace {

class PcieLibrary : public Library {
 public:
  explicit PcieLibrary(std::span<const Rank> ranks) : Library(ranks) {
    for (const Rank& rank : ranks) {
      harness::use_device(rank.device);
      const auto allocate_on_host = [&] {
        harness::Buffer buffer = harness::allocate(rank.capacity, harness::MemoryKind::kHost);
        std::fill_n(buffer.get(), rank.capacity, std::byte{});
        return buffer;
      };
      links_.push_back({allocate_on_host(), allocate_on_host(), harness::create_stream()});
    }
  }

  [[nodiscard]] std::string name() const override { return "copies to and from host memory"; }
  [[nodiscard]] bool supports(const harness::Case& call) const override { return call.ranks > 1; }
  [[nodiscard]] bool computes() const override { return false; }

  void prepare(const harness::Case& /*call*/, const Workload& workload) override {
    element_bytes_ = workload.numbers().size();
  }

  void begin_group() override {}
  void end_group() override {}

  void issue(const harness::Case& call, std::size_t local, const std::byte* /*in*/,
             std::byte* /*out*/) override {
    const Rank& rank = ranks()[local];
    const Link& link = links_[local];
    const harness::Layout layout = harness::layout_of(call, rank.number);
    const auto bytes = static_cast<double>(std::max(layout.in_count, layout.out_count) * element_bytes_);
    harness::use_device(rank.device);
    for (auto left = static_cast<std::size_t>(bytes * bus_factor(call)); left != 0;) {
      const std::size_t part = std::min(left, rank.capacity);
      harness::queue_copy(link.sink.get(), rank.in, part, rank.stream);
      harness::queue_copy(rank.out, link.source.get(), part, link.inbound.get());
      left -= part;
    }
  }

  void finish() override {
    for (const Link& link : links_) harness::synchronize(link.inbound.get());
  }

 private:
  /// A rank's host buffers, and the stream that copies to its device while Rank::stream copies from it.
  struct Link {
    harness::Buffer source;
    harness::Buffer sink;
    harness::Stream inbound;
  };

  std::vector<Link> links_;
  std::size_t element_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Library> open_pcie(std::span<const Rank> ranks) {
  return std::make_unique<PcieLibrary>(ranks);
}

}  // namespace tutti::perf
