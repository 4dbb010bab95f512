#include "comm/links.hpp"

#include <algorithm>
#include <span>

#include "support/math.hpp"

namespace tutti {
namespace {

/// The start of each window is borrowed: a sample from each rank of the host, one for each, and a kernel's
/// state. Ranks go by their places among those.
class LinkTest {
 public:
  LinkTest(const transport::Request& request, const std::vector<std::byte*>& windows)
      : fellows_(request.fellows),
        rank_(static_cast<int>(std::ranges::find(fellows_, request.session.rank()) - fellows_.begin())),
        ranks_(static_cast<int>(fellows_.size())),
        windows_(windows),
        own_(windows.at(fellows_[rank_])),
        stream_(backend::blocks_caller(nullptr) ? nullptr : request.stream) {  // a CPU needs no thread for it
    if (extent() > request.window_bytes) fail(ncclInternalError, "the window is too small to test the links");
  }

  void send() const {
    std::vector<std::uint64_t> samples;
    for (int peer = 0; peer < ranks_; ++peer) {
      for (std::size_t i = 0; i < kSampleWords; ++i) samples.push_back(sample_word(rank_, peer, i));
    }
    backend::upload(own_ + outbox(0), std::as_bytes(std::span(samples)), stream_);

    Transfers copies;
    for (int peer = 0; peer < ranks_; ++peer) {
      if (peer != rank_) {
        copies.items.at(copies.count++) = {.in = own_ + outbox(peer),
                                           .out = windows_[fellows_[peer]] + inbox(rank_),
                                           .bytes = kSampleBytes,
                                           .piece = kSampleBytes,
                                           .deals = 1,
                                           .role = Transfer::Role::kCopy};
      }
      if (copies.count == Transfers::kCapacity || peer == ranks_ - 1) launch(std::exchange(copies, {}));
    }
    finish();
  }

  /// The first rank whose sample has not come, or -1.
  [[nodiscard]] int receive() const {
    std::vector<std::uint64_t> samples(ranks_ * kSampleWords);
    backend::copy_async(reinterpret_cast<std::byte*>(samples.data()), own_, outbox(0), stream_);
    finish();
    backend::upload(own_, std::vector<std::byte>(extent()), stream_);
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const auto peer = static_cast<int>(i / kSampleWords);
      if (peer != rank_ && samples[i] != sample_word(peer, rank_, i % kSampleWords)) return fellows_[peer];
    }
    return -1;
  }

 private:
  static constexpr std::uint32_t kSampleBytes = 2 * kLineBytes;
  static constexpr std::uint32_t kLanes = 32;  // a team
  static constexpr std::size_t kSampleWords = kSampleBytes / sizeof(std::uint64_t);

  static std::uint64_t sample_word(int from, int to, std::size_t index) {
    return mix(mix(mix(1, from), to), index) | 1;
  }

  static std::size_t inbox(int source) { return std::size_t{kSampleBytes} * source; }
  [[nodiscard]] std::size_t outbox(int peer) const { return inbox(ranks_ + peer); }
  [[nodiscard]] std::size_t extent() const { return outbox(ranks_) + kLineBytes; }

  void launch(const Transfers& copies) const {
    std::byte* zeros = own_ + outbox(ranks_);  // all that a copy reads of an endpoint
    const Endpoint endpoint{.faulted = reinterpret_cast<std::uint64_t*>(zeros),
                            .pipes = reinterpret_cast<PipeState*>(zeros)};
    const auto turn = backend::take_turn();
    backend::launch(endpoint, copies, {.grid = {1, kLanes}, .stream = stream_});
  }

  void finish() const {
    backend::Event done;
    done.record(stream_);
    done.synchronize();
  }

  std::span<const int> fellows_;
  int rank_;
  int ranks_;
  const std::vector<std::byte*>& windows_;
  std::byte* own_;
  backend::Stream stream_;
};

}  // namespace

std::optional<transport::Refusal> test_links(const transport::Request& request,
                                             const std::vector<std::byte*>& windows) {
  if (request.session.ranks() == 1) return std::nullopt;
  const LinkTest test(request, windows);
  test.send();
  request.session.barrier();
  const std::vector<int> missed = request.session.all_gather(test.receive());
  const auto first = std::ranges::find_if(missed, [](int peer) { return peer >= 0; });
  if (first == missed.end()) return std::nullopt;
  return transport::Refusal{fmt::format("rank {}: what rank {} wrote has not arrived; run `tutti doctor`",
                                        first - missed.begin(), *first)};
}

}  // namespace tutti
