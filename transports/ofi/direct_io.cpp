#include "ofi/direct_io.hpp"

#include "support/spans.hpp"

namespace tutti::ofi {

bool DirectIo::send_direct(const std::byte* outbox, const std::byte* data, bool is_result) {
  if (!lies_in(staging_, outbox)) return false;
  direct_sends_[outbox] = {data, is_result};
  ++unfinished_sends_;
  return true;
}

void DirectIo::expose_output(std::span<std::byte> output) {
  registration_.reset();
  output_ = output;
}

bool DirectIo::arrived_in_output(const std::byte* inbox) const {
  return lies_in(staging_, inbox) && WireHeader::before(inbox).in_output;
}

void DirectIo::redirect(int peer, const std::byte* outbox, WireHeader& header, Transfer& transfer) {
  const auto found = direct_sends_.extract(outbox);
  if (!found) return;
  const DirectSend& direct_send = found.mapped();
  transfer.tail = {direct_send.data, transfer.bytes - kCacheLineBytes};
  transfer.bytes = kCacheLineBytes;
  if (output_.empty()) return;

  if (!registration_) registration_ = endpoints_.register_output(output_);
  header.output_key = {header.piece_header.call, registration_->remote};

  const OutputKey& peer_key = output_keys_[peer];
  header.in_output = direct_send.is_result && peer_key.call == header.piece_header.call &&
                     lies_in(output_, direct_send.data);
  if (header.in_output) {
    transfer.tail_target = peer_key.output;
    transfer.tail_target->base += direct_send.data - output_.data();
  }
}

void DirectIo::on_arrival(int peer, const WireHeader& header) {
  if (header.output_key.call != 0) output_keys_[peer] = header.output_key;
}

}  // namespace tutti::ofi
