#include "ofi/post_queue.hpp"

#include <rdma/fi_errno.h>

namespace tutti::ofi {

void Dispatcher::add(const Parcel& parcel) {
  if (free_.empty()) free_.push_back(&parcels_.emplace_back());
  *waiting_.emplace_back(free_.back()) = parcel;
  free_.pop_back();
}

bool Dispatcher::step() {
  const bool posted = post_waiting();
  const std::span<const Completion> completions = port_.poll();
  for (const Completion& completion : completions) {
    if (completion.transfer == nullptr) {
      handlers_.arrived(Notice::unpack(completion.word));
    } else {
      complete(reinterpret_cast<Parcel*>(completion.transfer), completion.error);
    }
  }
  return posted || !completions.empty();
}

/// A peer that is still being connected holds up no other. Nothing depends on the order of two parcels.
bool Dispatcher::post_waiting() {
  bool posted = false;
  trying_.clear();
  trying_.swap(waiting_);
  for (Parcel* parcel : trying_) {
    const int error = port_.post(parcel->transfer);
    posted = posted || error == 0;
    if (error == FI_EAGAIN && Clock::now() < parcel->deadline) {
      waiting_.push_back(parcel);
    } else if (error != 0) {
      complete(parcel, error == FI_EAGAIN ? FI_ETIMEDOUT : error);
    }
  }
  return posted;
}

void Dispatcher::complete(Parcel* parcel, int error) {
  handlers_.completed(*parcel, error);
  free_.push_back(parcel);
}

}  // namespace tutti::ofi
