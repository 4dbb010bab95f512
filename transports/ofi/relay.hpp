// Carries a rank's FIFOs (device/fifo.hpp) across the fabric. Not thread-safe.
//
// A piece is one write into the peer's slot, or two if either end keeps its data in device memory. A write
// has a packed ProxyRequest as completion data. The peer's relay sets the slot's ready flag only once the
// piece's writes have completed, so neither writes nor their bytes need to arrive in order. Credits are
// piggybacked on pieces in the opposite direction, and are sent alone only when half of the slots are owed or
// after kMaxCreditDelay. A kernel gets a credit once the peer has returned it and the write from the local
// outbox slot has completed.
//
// One TCP socket that is busy in both directions is slower than two sockets. So the higher rank of a pair
// sends its large pieces on the secondary endpoint. All other traffic shares one connection, where TCP can
// piggyback acknowledgements on replies.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ofi/connections.hpp"
#include "ofi/user_buffer_io.hpp"

namespace tutti::ofi {

class Relay {
 public:
  /// Relay `index` of `count` serves the channels c with c % count == index, and talks only to the relays
  /// with the same index on other ranks.
  struct ChannelSubset {
    std::uint32_t index = 0;
    std::uint32_t count = 1;
  };

  Relay(const MachineModel& machine, int rank, const NetStaging& staging, Connections& connections,
        ChannelSubset subset);

  /// Turns the kernels' requests into writes. Does not block. True if there were any.
  bool progress();
  [[nodiscard]] bool has_unread_requests() const;
  /// Whether a request is unread, or the write of a piece or a signal has not completed.
  [[nodiscard]] bool has_pending_sends() const { return payloads_in_flight_ != 0 || has_unread_requests(); }

  [[nodiscard]] UserBufferIo& user_buffer_io() { return user_buffer_io_; }

  // See Connections::Handlers.
  void on_arrival(ProxyRequest request);
  void on_completion(const PendingRma& pending);

 private:
  struct Peer {
    NetLayout layout;
    std::uint64_t awaited_call = 0;  ///< the collective that a kernel waits for the peer to reach
    /// A query is unanswered. Only one is outstanding at a time, so answers cannot be reordered.
    bool queried = false;
  };

  struct Slot {
    std::uint32_t ready_laps = 0;   ///< how often the ready flag has been set
    std::uint32_t credit_laps = 0;  ///< how often the kernel has been given a credit
    int split_writes = 0;           ///< kSplitPiece writes received, two per piece
    int releases_awaited = 0;       ///< one per incomplete write, and one for the peer's credit
  };

  /// The read position in one proxy FIFO.
  struct ProxyFifoReader {
    NetLayout::ProxyFifoLayout fifo_layout;
    std::uint64_t taken = 0;
  };

  /// The state of one FIFO on one channel.
  struct NetFifo {
    ProxyRequest request;  ///< identifies the FIFO: peer, traffic and channel
    NetLayout::Fifo fifo;
    std::array<Slot, kNetFifoDepth> slots{};
    std::uint32_t pending_credits = 0;  ///< a bit per emptied slot that the peer has not been told of
    Clock::time_point pending_since{};
  };

  [[nodiscard]] bool data_on_device() const { return !staging_.device().empty(); }
  Peer& peer(int rank);
  [[nodiscard]] EndpointId endpoint_for(int rank, std::uint32_t bytes) const;
  NetFifo& net_fifo(ProxyRequest request);
  [[nodiscard]] FifoControl& control(const NetFifo& state) const;

  static std::vector<ProxyFifoReader> make_readers(const NetLayout& layout, ChannelSubset subset);
  /// Returns the next entry of the proxy FIFO, and sets `flag` to the flag that marks it as written.
  [[nodiscard]] ReadyFlag& next_entry(const ProxyFifoReader& reader, std::uint32_t& flag) const;
  bool consume_requests(ProxyFifoReader& reader);
  /// Keeps a credit for the next piece to that peer, or for send_credits().
  void defer_credit(ProxyRequest request);
  void send_piece(ProxyRequest request, std::uint32_t bytes, const PieceHeader& piece_header);
  void send_credits();

  // Queries ask whether a peer has arrived at a collective (device/arrival.hpp).
  void send_query(int rank);
  void send_answers();

  /// Writes 8 bytes from offset `from` of this rank's FifoControl (kMessages, channel 0) to `to` of the
  /// peer's.
  void send_word(ProxyRequest request, std::size_t from, std::size_t to);
  void send(ProxyRequest request, const RmaOp& op);

  void on_answer(ProxyRequest request);
  /// A completion does not prove that a write has crossed PCIe to the device. A later read of the slot does.
  void flush_to_device(ProxyRequest request);
  void set_ready_flag(ProxyRequest request);
  /// Counts down Slot::releases_awaited. At 0 the kernel gets its credit, and may refill the outbox slot.
  void release_slot(NetFifo& state, std::uint32_t slot) const;

  const MachineModel& machine_;
  int rank_;
  const NetStaging& staging_;
  std::vector<ProxyFifoReader> readers_;
  std::map<int, Peer> peers_;
  std::map<std::uint32_t, NetFifo> net_fifos_;
  Connections& connections_;
  UserBufferIo user_buffer_io_;
  Region host_region_;
  std::vector<NetFifo*> fifos_with_credits_;
  std::vector<int> querying_ranks_;  ///< the ranks that wait for a kAnswer
  std::size_t payloads_in_flight_ = 0;
  std::size_t signals_in_flight_ = 0;
};

}  // namespace tutti::ofi
