#include "ofi/post_queue.hpp"

#include <utility>

#include "ofi/library.hpp"

namespace tutti::ofi {

void PostQueue::add(const PendingRma& pending) {
  if (free_.empty()) free_.push_back(&pool_.emplace_back());
  *waiting_.emplace_back(free_.back()) = pending;
  free_.pop_back();
}

void PostQueue::cancel(const CompletionHandler& handler) {
  for (PendingRma& pending : pool_) {
    if (pending.handler != &handler) continue;
    pending.handler = nullptr;
    ++cancelled_;
  }
}

bool PostQueue::progress() {
  const bool posted = post_waiting();
  const std::span<const Completion> completions = endpoints_.poll();
  for (const Completion& completion : completions) {
    if (completion.op == nullptr) {
      arrived_(completion.cq_data);
    } else {
      complete(reinterpret_cast<PendingRma*>(completion.op), completion.error);
    }
  }
  return posted || !completions.empty();
}

/// An operation that gets FI_EAGAIN, such as to a peer that is still connecting, does not block later
/// operations. Nothing depends on the order of operations.
bool PostQueue::post_waiting() {
  bool posted = false;
  posting_.clear();
  posting_.swap(waiting_);
  for (PendingRma* pending : posting_) {
    if (pending->handler == nullptr) {
      complete(pending, {});
      continue;
    }
    const int error = endpoints_.post(pending->op);
    posted = posted || error == 0;
    if (error == FI_EAGAIN) {
      waiting_.push_back(pending);
    } else if (error != 0) {
      complete(pending, library().strerror(error));
    }
  }
  return posted;
}

void PostQueue::complete(PendingRma* pending, const std::string& error) {
  has_failed_ = has_failed_ || !error.empty();
  if (const CompletionHandler* handler = std::exchange(pending->handler, nullptr)) {
    (*handler)(*pending, error);
  } else {
    --cancelled_;
  }
  free_.push_back(pending);
}

}  // namespace tutti::ofi
