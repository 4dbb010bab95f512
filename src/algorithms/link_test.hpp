// Tests links the way the Simple protocol uses them: the sender stores data, releases and stores a flag; the
// receiver polls, acquires and reads. Each address is read again after the peer has rewritten it, which
// exposes a stale cache line.
//
// Steps:  one launch sends round 1. A second launch checks round 1 and exchanges the remaining rounds
//         with the peer's kernel.
// Reuse:  even and odd rounds use separate samples. A rank sends round r + 1 only after reading round r.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/context.hpp"
#include "layout/link_test.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

/// A block's test of one link.
template <Context Ctx>
class LinkTester {
 public:
  TUTTI_DEVICE LinkTester(Ctx& ctx, const LinkTest& test, const LinkTest::Link& link)
      : ctx_(ctx), test_(test), link_(link) {}

  TUTTI_DEVICE void send(std::uint32_t round) {
    write(tests_buffers() ? link_.peer_buffer->pushed : link_.remote->pushed, round);
    if (tests_buffers()) write(link_.own_buffer->pulled, round);
    post(round);
  }

  TUTTI_DEVICE void finish() {
    const LinkVerdict verdict = ping_pong();
    if (verdict != LinkVerdict::kGood) post(kAborted);
    if (ctx_.thread() == 0) ctx_.store_word(&link_.local->verdict, static_cast<std::uint64_t>(verdict));
  }

 private:
  /// Sent as the flag by a rank that has found a fault, so that the peer neither waits nor reports a second.
  static constexpr std::uint64_t kAborted = UINT64_MAX;

  [[nodiscard]] TUTTI_DEVICE bool tests_buffers() const { return link_.own_buffer != nullptr; }

  [[nodiscard]] TUTTI_DEVICE LinkVerdict ping_pong() {
    TUTTI_NO_UNROLL
    for (std::uint32_t round = 1;; ++round) {
      const std::uint64_t flag = ctx_.thread() == 0 ? await(round) : round;
      if (ctx_.any(flag < round)) return round == 1 ? LinkVerdict::kLost : LinkVerdict::kTimeout;
      if (ctx_.any(flag == kAborted)) return LinkVerdict::kGood;
      const bool stale = differs(tests_buffers() ? link_.own_buffer->pushed : link_.local->pushed, round) ||
                         (tests_buffers() && differs(link_.peer_buffer->pulled, round));
      if (ctx_.any(stale)) return LinkVerdict::kStale;
      if (round == link_.rounds) return LinkVerdict::kGood;
      send(round + 1);
    }
  }

  TUTTI_DEVICE void post(std::uint64_t flag) {
    ctx_.drain_and_barrier();
    if (ctx_.thread() != 0) return;
    ctx_.release();  // pairs with the acquire in await()
    ctx_.store_word(&link_.remote->flag, flag);
  }

  /// Returns the peer's flag, once the flag has reached `round` or the wait has timed out.
  [[nodiscard]] TUTTI_DEVICE std::uint64_t await(std::uint32_t round) {
    const std::uint64_t start = ctx_.clock();
    std::uint64_t flag = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t polls = 1;; ++polls) {
      const bool timed_out = ctx_.clock() - start > test_.timeout;
      flag = ctx_.load_word(&link_.local->flag);
      if (flag >= round || timed_out) break;
      static_cast<void>(ctx_.pause(polls));
    }
    ctx_.acquire();  // pairs with the release in the peer's post()
    return flag;
  }

  /// Word i of a sample is first_word() + i.
  static constexpr std::uint64_t first_word(int from, int to, std::uint32_t round) {
    return hash_combine(hash_combine(hash_combine(1, from), to), round);
  }

  TUTTI_DEVICE void write(LinkTest::Samples& samples, std::uint32_t round) {
    const std::uint64_t first = first_word(test_.rank, link_.peer, round);
    TUTTI_NO_UNROLL
    for (std::uint32_t i = ctx_.thread(); i < LinkTest::kSampleWords; i += ctx_.threads())
      ctx_.template store<CacheHint::kCached>(reinterpret_cast<std::byte*>(&samples[round % 2][i]),
                                              first + i);
  }

  [[nodiscard]] TUTTI_DEVICE bool differs(const LinkTest::Samples& samples, std::uint32_t round) {
    const std::uint64_t first = first_word(link_.peer, test_.rank, round);
    std::uint64_t differences = 0;
    TUTTI_NO_UNROLL
    for (std::uint32_t i = ctx_.thread(); i < LinkTest::kSampleWords; i += ctx_.threads()) {
      const auto* word = reinterpret_cast<const std::byte*>(&samples[round % 2][i]);
      differences |= ctx_.template load<CacheHint::kCached, std::uint64_t>(word) ^ (first + i);
    }
    return differences != 0;
  }

  Ctx& ctx_;
  const LinkTest& test_;
  const LinkTest::Link& link_;
};

template <Context Ctx>
TUTTI_DEVICE void run_link_test(Ctx& ctx, const LinkTest& test) {
  TUTTI_NO_UNROLL
  for (auto i = static_cast<int>(ctx.block()); i < test.count; i += static_cast<int>(ctx.blocks())) {
    LinkTester<Ctx> tester(ctx, test, test.links[i]);
    if (test.sends_only) {
      tester.send(1);
    } else {
      tester.finish();
    }
  }
}

}  // namespace tutti
