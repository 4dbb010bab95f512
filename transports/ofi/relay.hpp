// Carries a rank's pipes (device/fifo.hpp) across the fabric. One thread at a time may use it.
//
// A piece is one write into the peer's slot, whose completion word is a ProxyRequest. Only on that word does
// the peer's relay mark the slot, so the bytes of a write may land in any order, and so may writes. Credits
// ride on pieces that go the other way, and get a write of their own only when the sender might run short. A
// kernel is given a credit when the peer has sent it and the fabric has let go of our own slot.
//
// A TCP socket that is busy both ways is slower than two. So of two ranks, the higher sends its large pieces
// by the ports' side doors. All else shares one connection, where acknowledgements can ride on answers.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ofi/direct_io.hpp"
#include "ofi/net_staging.hpp"
#include "ofi/post_queue.hpp"

namespace tutti::ofi {

/// A peer's relay answers whether or not its rank is in a call, so a first contact need not wait for long.
inline constexpr std::chrono::seconds kConnectionTime{20};

/// How to reach a rank's arena. Plain data: ranks exchange it.
struct ConnectInfo {
  Name name{};
  Name side_name{};  ///< if its port has that door
  RemoteRegion host;
  RemoteRegion data;  ///< the same, unless data lies in the device's memory
  bool data_apart = false;
};

class Relay {
 public:
  /// Which of a rank's relays it is. It serves every so-manieth channel, and talks to its like on other
  /// ranks.
  struct ChannelSlice {
    std::uint32_t index = 0;
    std::uint32_t count = 1;
  };

  /// Expects the device to be current. If the fabric refuses the arena's device memory, that is dropped.
  Relay(const MachineModel& machine, int rank, const Provider& provider, NetStaging& staging,
        ChannelSlice share);

  [[nodiscard]] ConnectInfo connect_info() const;
  void set_peers(std::vector<ConnectInfo> connect_infos) { connect_infos_ = std::move(connect_infos); }

  /// Does what can be done at once. True if there was anything. Throws if a piece or a signal is lost.
  bool step();
  /// Whether there is mail, or the fabric has yet to take or finish a piece or a signal.
  [[nodiscard]] bool has_pending_sends() const;
  [[nodiscard]] std::size_t connections() const { return peers_.size(); }

  [[nodiscard]] DirectIo& direct_io() { return direct_io_; }

  /// Closing the endpoint may lose what is under way. Once there is no cargo, call this and step until
  /// is_closed().
  void start_close();
  [[nodiscard]] bool is_closed() const;

 private:
  struct Route {
    fi_addr_t address;
    bool reached = false;
  };

  struct Peer {
    NetLayout layout;
    std::map<EndpointId, Route> routes;  ///< that have been used
    int farewells = 0;                   ///< on their way
    bool gone = false;                   ///< it has said farewell, or has heard ours
    std::uint64_t unconfirmed = 0;       ///< pieces that it has not credited, and signals
    std::uint64_t wanted = 0;            ///< the collective at which a kernel waits for it to arrive
    bool queried = false;  ///< an answer is outstanding. With one at a time, none can overtake another.
  };

  struct Slot {
    std::uint32_t marked = 0;  ///< laps
    std::uint32_t credited = 0;
    int halves = 0;  ///< that have arrived
    int holds = 0;   ///< on the slot from which we write: the fabric's, and the peer's
  };

  /// A mailbox that it serves.
  struct Tray {
    NetLayout::ProxyFifoLayout fifo_layout;
    std::uint64_t taken = 0;
  };

  /// A pipe on one channel.
  struct Queue {
    ProxyRequest request;  ///< that names it
    NetLayout::Fifo fifo;
    std::array<Slot, kNetFifoDepth> slots{};
    std::uint32_t owed = 0;  ///< a bit for each slot that the kernel has emptied, unknown to the peer
    Clock::time_point owed_since{};
  };

  [[nodiscard]] bool data_apart() const { return !staging_.device().empty(); }
  Peer& peer(int rank);
  Route& route(int rank, EndpointId endpoint_id);
  [[nodiscard]] EndpointId endpoint_for(int rank, std::uint32_t bytes) const;
  Queue& queue(ProxyRequest request);
  [[nodiscard]] FifoControl& control(const Queue& queue) const;

  static std::vector<Tray> trays_of(const NetLayout& layout, ChannelSlice share);
  [[nodiscard]] std::size_t backlog() const;
  [[nodiscard]] ReadyFlag& next_mail(const Tray& tray, std::uint32_t& flag) const;
  bool take_mail(Tray& tray);
  void take_credit(ProxyRequest request);
  void send_piece(ProxyRequest request, std::uint32_t bytes, const PieceHeader& piece_header);
  void send_credits();
  void send_query(int rank);
  void send_answers();
  void send_word(ProxyRequest request, std::size_t from, std::size_t to);
  void send(ProxyRequest request, Transfer transfer);
  void tell(ProxyRequest request, Transfer::Mode mode = Transfer::Mode::kWrite,
            EndpointId endpoint_id = EndpointId::kMain);

  void on_arrival(ProxyRequest request);
  void on_completion(const PendingTransfer& pending, int error);
  void on_answer(ProxyRequest request);
  void flush(ProxyRequest request);
  void mark(ProxyRequest request);
  void let_go(Queue& queue, std::uint32_t slot) const;

  const MachineModel& machine_;
  int rank_;
  const NetStaging& staging_;
  std::vector<Tray> trays_;
  std::map<int, Peer> peers_;
  std::map<std::uint32_t, Queue> queues_;
  PostQueue post_queue_;  ///< its transfers outlast the port
  Endpoints endpoints_;
  DirectIo direct_io_;
  Region host_;
  Region data_;
  std::optional<fi_addr_t> own_address_;
  std::vector<ConnectInfo> connect_infos_;
  std::vector<Queue*> owing_;
  std::vector<int> querying_;  ///< the ranks that wait for an answer
  std::size_t sending_ = 0;
  std::size_t signalling_ = 0;
};

}  // namespace tutti::ofi
