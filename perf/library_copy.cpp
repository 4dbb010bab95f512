// A plain copy in the place of a collective.

#include <algorithm>

#include "library.hpp"

namespace tutti::perf {
namespace {

class CopyLibrary : public Library {
 public:
  using Library::Library;

  [[nodiscard]] std::string name() const override { return "a copy within the device"; }
  [[nodiscard]] bool supports(const harness::Case& /*call*/) const override { return true; }
  [[nodiscard]] bool computes() const override { return false; }

  void prepare(const harness::Case& /*call*/, const Workload& workload) override {
    element_bytes_ = workload.numbers().size();
  }

  void begin_group() override {}
  void end_group() override {}

  /// Copies from Rank::in to Rank::out even for an in-place call, at the offset of `out` in Rank::out.
  void issue(const harness::Case& call, std::size_t local, const std::byte* /*in*/, std::byte* out) override {
    const Rank& rank = ranks()[local];
    const harness::Layout layout = harness::layout_of(call, rank.number);
    const std::size_t bytes = (layout.in_count + layout.out_count) * element_bytes_ / 2;
    const std::size_t offset = std::min(static_cast<std::size_t>(out - rank.out), rank.capacity - bytes);
    harness::queue_copy(rank.out + offset, rank.in + offset, bytes, rank.stream);
  }

  void finish() override {}

 private:
  std::size_t element_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Library> open_copy(std::span<const Rank> ranks) {
  return std::make_unique<CopyLibrary>(ranks);
}

}  // namespace tutti::perf
