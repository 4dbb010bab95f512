// Pieces that go past the arena, where kernels run on a CPU and the provider reaches any memory.
//
// A piece can be lent: sent from where it lies. And a result can land: be written into the receiver's output,
// at the offset that it has in the sender's. The key for that rides on lent pieces, and lasts for one call.
// So results land only with a peer that has sent the rank something in that call, as between two hosts.
// In place that is safe too, for a result cannot exist before the bytes that it replaces were read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <span>

#include "layout/staging.hpp"
#include "ofi/endpoints.hpp"

namespace tutti::ofi {

/// Lets a peer write results into an output.
struct OutputKey {
  std::uint64_t call = 0;  ///< they count from 1
  RemoteRegion output;
};

/// What comes before a piece's data in its slot. Plain data: it crosses the fabric.
struct WireHeader {
  PieceHeader piece_header;
  OutputKey output_key;
  bool landed = false;  ///< the data is in the output instead

  /// That of the piece whose data would lie there.
  static WireHeader before(const std::byte* data) {
    WireHeader header;
    std::memcpy(static_cast<void*>(&header), data - kCacheLineBytes, sizeof header);
    return header;
  }
};
static_assert(sizeof(WireHeader) <= kCacheLineBytes);

class DirectIo {
 public:
  /// `staging` is the host's part.
  DirectIo(Endpoints& endpoints, const Provider& provider, std::span<const std::byte> staging)
      : endpoints_(endpoints),
        staging_(provider.reaches_any_memory() ? staging : std::span<const std::byte>{}) {}

  // As in HostProgress.
  bool send_direct(const std::byte* outbox, const std::byte* data, bool is_result);
  [[nodiscard]] bool is_sending_direct() const { return lent_ != 0; }
  void expose_output(std::span<std::byte> output);
  [[nodiscard]] bool arrived_in_output(const std::byte* inbox) const;

  /// Whether the fabric may yet read or write a caller's buffer.
  [[nodiscard]] bool holds_user_buffers() const { return is_sending_direct() || registration_.has_value(); }

  /// If the piece in `outbox` is lent, changes the transfer that would carry it, and its heading.
  void redirect(int peer, const std::byte* outbox, WireHeader& header, Transfer& transfer);
  void on_arrival(int peer, const WireHeader& header);
  void on_completion(const Transfer& transfer) { lent_ -= transfer.tail.empty() ? 0 : 1; }

 private:
  struct Loan {
    const std::byte* data;
    bool is_result;
  };

  Endpoints& endpoints_;
  std::span<const std::byte> staging_;      ///< empty if there are no shortcuts
  std::map<const std::byte*, Loan> loans_;  ///< by outbox, until the piece is sent
  std::size_t lent_ = 0;
  std::span<std::byte> output_;
  std::optional<Registration> registration_;  ///< of the output, once a peer is invited
  std::map<int, OutputKey> output_keys_;      ///< the latest from each peer
};

}  // namespace tutti::ofi
