#include "ofi/direct_io.hpp"

#include "support/spans.hpp"

namespace tutti::ofi {

bool Shortcuts::lend(const std::byte* outbox, const std::byte* data, bool is_result) {
  if (!lies_in(arena_, outbox)) return false;
  loans_[outbox] = {data, is_result};
  ++lent_;
  return true;
}

void Shortcuts::open_output(std::span<std::byte> output) {
  lease_.reset();
  output_ = output;
}

bool Shortcuts::has_landed(const std::byte* inbox) const {
  return lies_in(arena_, inbox) && Heading::before(inbox).landed;
}

void Shortcuts::divert(int peer, const std::byte* outbox, Heading& heading, Transfer& transfer) {
  const auto found = loans_.extract(outbox);
  if (!found) return;
  const Loan& loan = found.mapped();
  transfer.tail = {loan.data, transfer.bytes - kLineBytes};
  transfer.bytes = kLineBytes;
  if (output_.empty()) return;

  if (!lease_) lease_ = port_.lease(output_);
  heading.invitation = {heading.stamp.call, lease_->remote};

  const Invitation& theirs = invitations_[peer];
  heading.landed = loan.is_result && theirs.call == heading.stamp.call && lies_in(output_, loan.data);
  if (heading.landed) {
    transfer.tail_target = theirs.output;
    transfer.tail_target->base += loan.data - output_.data();
  }
}

void Shortcuts::on_arrival(int peer, const Heading& heading) {
  if (heading.invitation.call != 0) invitations_[peer] = heading.invitation;
}

}  // namespace tutti::ofi
