#include "ofi/direct_io.hpp"

#include "support/spans.hpp"

namespace tutti::ofi {

bool DirectIo::send_direct(const std::byte* outbox, const std::byte* data, bool is_result) {
  if (!lies_in(staging_, outbox)) return false;
  loans_[outbox] = {data, is_result};
  ++lent_;
  return true;
}

void DirectIo::expose_output(std::span<std::byte> output) {
  registration_.reset();
  output_ = output;
}

bool DirectIo::arrived_in_output(const std::byte* inbox) const {
  return lies_in(staging_, inbox) && WireHeader::before(inbox).landed;
}

void DirectIo::redirect(int peer, const std::byte* outbox, WireHeader& header, Transfer& transfer) {
  const auto found = loans_.extract(outbox);
  if (!found) return;
  const Loan& loan = found.mapped();
  transfer.tail = {loan.data, transfer.bytes - kCacheLineBytes};
  transfer.bytes = kCacheLineBytes;
  if (output_.empty()) return;

  if (!registration_) registration_ = endpoints_.register_output(output_);
  header.output_key = {header.piece_header.call, registration_->remote};

  const OutputKey& theirs = output_keys_[peer];
  header.landed = loan.is_result && theirs.call == header.piece_header.call && lies_in(output_, loan.data);
  if (header.landed) {
    transfer.tail_target = theirs.output;
    transfer.tail_target->base += loan.data - output_.data();
  }
}

void DirectIo::on_arrival(int peer, const WireHeader& header) {
  if (header.output_key.call != 0) output_keys_[peer] = header.output_key;
}

}  // namespace tutti::ofi
