// Carries a rank's pipes (device/fifo.hpp) across the fabric. One thread at a time may use it.
//
// A piece is one write into the peer's slot, whose completion word is a Notice. Only on that word does the
// peer's relay mark the slot, so the bytes of a write may land in any order, and so may writes. Credits ride
// on pieces that go the other way, and get a write of their own only when the sender might run short. A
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
struct Advert {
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
  struct Share {
    std::uint32_t index = 0;
    std::uint32_t count = 1;
  };

  /// Expects the device to be current. If the fabric refuses the arena's device memory, that is dropped.
  Relay(const Machine& machine, int rank, const Provider& provider, Arena& arena, Share share);

  [[nodiscard]] Advert advert() const;
  void introduce(std::vector<Advert> adverts) { adverts_ = std::move(adverts); }

  /// Does what can be done at once. True if there was anything. Throws if a piece or a signal is lost.
  bool step();
  /// Whether there is mail, or the fabric has yet to take or finish a piece or a signal.
  [[nodiscard]] bool has_cargo() const;
  [[nodiscard]] std::size_t connections() const { return peers_.size(); }

  [[nodiscard]] Shortcuts& shortcuts() { return shortcuts_; }

  /// Closing the endpoint may lose what is under way. Once there is no cargo, call this and step until
  /// has_left().
  void take_leave();
  [[nodiscard]] bool has_left() const;

 private:
  struct Route {
    fi_addr_t address;
    bool reached = false;
  };

  struct Peer {
    Layout layout;
    std::map<Door, Route> routes;   ///< that have been used
    int farewells = 0;              ///< on their way
    bool gone = false;              ///< it has said farewell, or has heard ours
    std::uint64_t unconfirmed = 0;  ///< pieces that it has not credited, and signals
    std::uint64_t wanted = 0;       ///< the collective at which a kernel waits for it to arrive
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
    Layout::Box box;
    std::uint64_t taken = 0;
  };

  /// A pipe on one channel.
  struct Queue {
    Notice notice;  ///< that names it
    Layout::Pipe pipe;
    std::array<Slot, kRelayDepth> slots{};
    std::uint32_t owed = 0;  ///< a bit for each slot that the kernel has emptied, unknown to the peer
    Clock::time_point owed_since{};
  };

  [[nodiscard]] bool data_apart() const { return !arena_.device().empty(); }
  Peer& peer(int rank);
  Route& route(int rank, Door door);
  [[nodiscard]] Door door_for(int rank, std::uint32_t bytes) const;
  Queue& queue(Notice notice);
  [[nodiscard]] PipeControl& control(const Queue& queue) const;

  static std::vector<Tray> trays_of(const Layout& layout, Share share);
  [[nodiscard]] std::size_t backlog() const;
  [[nodiscard]] Mark& next_mail(const Tray& tray, std::uint32_t& flag) const;
  bool take_mail(Tray& tray);
  void take_credit(Notice notice);
  void send_piece(Notice notice, std::uint32_t bytes, const Stamp& stamp);
  void send_credits();
  void send_query(int rank);
  void send_answers();
  void send_word(Notice notice, std::size_t from, std::size_t to);
  void send(Notice notice, Transfer transfer);
  void tell(Notice notice, Transfer::Mode mode = Transfer::Mode::kWrite, Door door = Door::kMain);

  void on_arrival(Notice notice);
  void on_completion(const Parcel& parcel, int error);
  void on_answer(Notice notice);
  void flush(Notice notice);
  void mark(Notice notice);
  void let_go(Queue& queue, std::uint32_t slot) const;

  const Machine& machine_;
  int rank_;
  const Arena& arena_;
  std::vector<Tray> trays_;
  std::map<int, Peer> peers_;
  std::map<std::uint32_t, Queue> queues_;
  Dispatcher dispatcher_;  ///< its transfers outlast the port
  Port port_;
  Shortcuts shortcuts_;
  Region host_;
  Region data_;
  std::optional<fi_addr_t> own_address_;
  std::vector<Advert> adverts_;
  std::vector<Queue*> owing_;
  std::vector<int> querying_;  ///< the ranks that wait for an answer
  std::size_t sending_ = 0;
  std::size_t signalling_ = 0;
};

}  // namespace tutti::ofi
