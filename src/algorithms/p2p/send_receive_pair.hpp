// At most one send and one receive: a lone message, a swap, or a step of a ring or pipeline.
//
// Steps, bytes and reuse are those of send_receive.hpp, and peers see no difference. With only two
// transfers there is no table to go through: every lane follows both in its registers.
#pragma once

#include <cstdint>

#include "device/copy.hpp"
#include "device/fifo.hpp"
#include "device/stripe.hpp"
#include "device/tracing.hpp"
#include "device/waiter.hpp"
#include "layout/work.hpp"
#include "support/portable.hpp"

namespace tutti {

template <Context Ctx>
class Exchanger {
 public:
  TUTTI_DEVICE Exchanger(Ctx& ctx, const Endpoint& self, const Exchange& exchange)
      : ctx_(ctx),
        self_(self),
        send_(ctx, self, exchange.send, &PipeState::sent),
        receive_(ctx, self, exchange.receive, &PipeState::received),
        watch_(ctx, self, ctx.load_word(self.faulted)) {}

  /// False on failure.
  [[nodiscard]] TUTTI_DEVICE bool run() {
    TUTTI_NO_UNROLL
    while (send_.is_open() || receive_.is_open()) {
      tracing::start_waiting(ctx_, self_);
      const Ready found = ctx_.lane() == 0 ? await_either() : Ready{};
      tracing::stop_waiting(ctx_, self_);
      if (!watch_.all_well()) return false;
      const Ready ready{ctx_.any(found.send), ctx_.any(found.receive)};
      move(ready);
      ctx_.flush();
      if (ctx_.lane() == 0) signal(ready);
      send_.moved += ready.send ? 1 : 0;
      receive_.moved += ready.receive ? 1 : 0;
    }
    return true;
  }

 private:
  using Step = PipeStep<Ctx, Traffic::kMessages>;

  struct Ready {
    bool send = false;
    bool receive = false;
  };

  struct Side {
    TUTTI_DEVICE Side(Ctx& ctx, const Endpoint& self, const Transfer& own, std::uint64_t PipeState::* count)
        : transfer(own),
          stripe(ctx, self, own),
          end(self.message_end(own.peer)),
          counter(self.pipe_state(ctx.block(), Traffic::kMessages, own.peer).*count),
          base(counter) {}

    [[nodiscard]] TUTTI_DEVICE bool is_open() const { return moved < stripe.pieces(); }

    const Transfer& transfer;
    Stripe stripe;
    PipeEnd end;
    std::uint64_t& counter;
    std::uint64_t base;  ///< the number in the pipe of this block's first piece
    std::uint32_t moved = 0;
  };

  [[nodiscard]] TUTTI_DEVICE Step step(const Side& side) const {
    return Step(ctx_, self_, side.end, side.transfer.peer, side.base + side.moved);
  }

  [[nodiscard]] TUTTI_DEVICE Ready await_either() {
    const Transfer& receive = receive_.transfer;
    const bool trailing = receive.trails != Transfer::kNone && send_.moved <= receive_.moved;
    const bool receiving = receive_.is_open() && !trailing;
    Ready ready;
    std::uint64_t sent = 0;
    watch_.wait([&] {
      ready = {send_.is_open() && step(send_).has_room(), receiving && step(receive_).can_move(false, sent)};
      const int awaited = receiving ? receive.peer : send_.transfer.peer;
      return ready.send || ready.receive ? kNobody : awaited;
    });
    if (!ready.receive) return ready;
    ctx_.acquire();  // pairs with the release before the peer's mark
    if (sent != receive.bytes) watch_.report(Fault::kSizeMismatch, receive.peer, receive.bytes, sent);
    return ready;
  }

  TUTTI_DEVICE void move(Ready ready) {
    Crew crew = whole_block(ctx_);
    if (ready.send) {
      const Source from{send_.transfer.in + send_.stripe.offset(send_.moved),
                        send_.stripe.bytes(send_.moved)};
      copy<Place::kWindow, Place::kCaller>(ctx_, crew, step(send_).outbox(), from);
      crew = past<Ctx>(crew, from.bytes);
    }
    if (ready.receive) {
      std::byte* to = receive_.transfer.out + receive_.stripe.offset(receive_.moved);
      copy<Place::kCaller, Place::kWindow>(ctx_, crew, to,
                                           {step(receive_).inbox(), receive_.stripe.bytes(receive_.moved)});
    }
  }

  TUTTI_DEVICE void signal(Ready ready) {
    if (ready.send) {
      ctx_.release();  // pairs with the acquire that follows the peer's poll
      step(send_).mark({send_.transfer.bytes}, send_.stripe.bytes(send_.moved));
      send_.counter = send_.base + send_.moved + 1;
    }
    if (ready.receive) {
      step(receive_).credit();
      receive_.counter = receive_.base + receive_.moved + 1;
    }
    ctx_.nudge_proxy();
  }

  Ctx& ctx_;
  const Endpoint& self_;
  Side send_;
  Side receive_;
  Watch<Ctx> watch_;
};

}  // namespace tutti
