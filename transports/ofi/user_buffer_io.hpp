// User-buffer I/O bypasses the net staging, when kernels run on a CPU and the provider
// supports_user_buffer_io().
//
// A piece can be sent straight from the user's buffer. A piece that is a result can also be written straight
// into the receiver's output, at the offset that it has in the sender's output. The OutputKey for that write
// travels with such pieces and is valid for one call. So a rank writes only into the output of a
// peer that has sent it a piece in the same call, as happens between two hosts. This is safe for in-place
// calls too: a result cannot exist before the input bytes that it overwrites have been read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "layout/staging.hpp"
#include "ofi/endpoints.hpp"

namespace tutti::ofi {

/// Lets a peer write results into an output.
struct OutputKey {
  std::uint64_t call = 0;  ///< calls count from 1; 0 means no key
  RemoteRegion output;
};

/// Precedes a piece's data in its slot. Trivially copyable, because it crosses the fabric.
struct WireHeader {
  PieceHeader piece_header;
  OutputKey output_key;
  bool in_output = false;  ///< the data is in the receiver's output, not in the slot

  /// Reads the header of the slot whose data area starts at `data`.
  static WireHeader before(const std::byte* data) {
    WireHeader header;
    std::memcpy(static_cast<void*>(&header), data - kCacheLineBytes, sizeof header);
    return header;
  }
};
static_assert(sizeof(WireHeader) <= kCacheLineBytes);

class UserBufferIo {
 public:
  /// `staging` is the net staging in host memory.
  UserBufferIo(Endpoints& endpoints, std::span<const std::byte> staging)
      : endpoints_(endpoints),
        staging_(endpoints.provider().supports_user_buffer_io() ? staging : std::span<const std::byte>{}) {}

  // See ProxyHooks.
  bool send_user_buffer(const std::byte* outbox, const std::byte* data, bool is_result);
  [[nodiscard]] bool is_sending_user_buffer() const { return unfinished_sends_ != 0; }
  void expose_output(std::span<std::byte> output);
  [[nodiscard]] bool arrived_in_output(const std::byte* inbox) const;

  /// Whether the fabric may still read or write a user buffer.
  [[nodiscard]] bool holds_user_buffers() const {
    return is_sending_user_buffer() || registration_.has_value();
  }

  /// The ranks that have been sent a user buffer or its key, in any call.
  [[nodiscard]] const std::set<int>& peers() const { return peers_; }

  /// If send_user_buffer() was called for `outbox`, rewrites `op` and `header` to use the user's buffers.
  void redirect(int peer, const std::byte* outbox, WireHeader& header, RmaOp& op);
  void on_arrival(int peer, const WireHeader& header);
  void on_completion(const RmaOp& op) { unfinished_sends_ -= op.tail.empty() ? 0 : 1; }

 private:
  struct UserBufferSend {
    const std::byte* data;
    bool is_result;
  };

  Endpoints& endpoints_;
  std::span<const std::byte> staging_;  ///< empty if the provider cannot do user-buffer I/O
  std::map<const std::byte*, UserBufferSend> user_sends_;  ///< by outbox, until the piece is sent
  std::size_t unfinished_sends_ = 0;
  std::set<int> peers_;
  std::span<std::byte> output_;
  std::optional<Registration> registration_;  ///< of `output_`, once a peer is sent its key
  std::map<int, OutputKey> output_keys_;      ///< the latest from each peer
};

}  // namespace tutti::ofi
