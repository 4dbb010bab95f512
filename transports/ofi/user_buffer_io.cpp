#include "ofi/user_buffer_io.hpp"

#include "support/spans.hpp"

namespace tutti::ofi {

bool UserBufferIo::send_user_buffer(const std::byte* outbox, const std::byte* data, bool is_result) {
  if (!lies_in(staging_, outbox)) return false;
  user_sends_[outbox] = {data, is_result};
  ++unfinished_sends_;
  return true;
}

void UserBufferIo::expose_output(std::span<std::byte> output) {
  registration_.reset();
  output_ = output;
}

bool UserBufferIo::arrived_in_output(const std::byte* inbox) const {
  return lies_in(staging_, inbox) && WireHeader::before(inbox).in_output;
}

void UserBufferIo::redirect(int peer, const std::byte* outbox, WireHeader& header, RmaOp& op) {
  const auto found = user_sends_.extract(outbox);
  if (!found) return;
  const UserBufferSend& user_send = found.mapped();
  peers_.insert(peer);
  op.tail = {user_send.data, op.bytes - kCacheLineBytes};
  op.bytes = kCacheLineBytes;
  if (output_.empty()) return;

  if (!registration_) registration_ = endpoints_.register_output(output_);
  header.output_key = {header.piece_header.call, registration_->region.remote};

  const OutputKey& peer_key = output_keys_[peer];
  header.in_output =
      user_send.is_result && peer_key.call == header.piece_header.call && lies_in(output_, user_send.data);
  if (header.in_output) {
    op.tail_target = peer_key.output;
    op.tail_target->base += user_send.data - output_.data();
  }
}

void UserBufferIo::on_arrival(int peer, const WireHeader& header) {
  if (header.output_key.call != 0) output_keys_[peer] = header.output_key;
}

}  // namespace tutti::ofi
