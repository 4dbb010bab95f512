// Meeting points. Each is a thread that listens on a socket, and passes records among the ranks that come.
#pragma once

#include <rccl/rccl.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "bootstrap/protocol.hpp"

namespace tutti::bootstrap {

/// Opens the rendezvous of a new communicator. It lasts until the ranks have come and left, or for half a
/// minute after a failure. Those with the same addresses share one thread and its sockets, which end with the
/// last of them.
Invitation open_rendezvous(const Network& network);

/// What ncclGetUniqueId gives: a new rendezvous, or that of NCCL_COMM_ID, which rank 0 will open.
Invitation invite(const Network& network);

/// Starts the rendezvous that an invitation from NCCL_COMM_ID names.
void open_fixed_rendezvous(const Invitation& invitation, std::chrono::seconds host_timeout);

/// A rank's standing meeting point. Any ranks can meet there, any number of times, without the help of a
/// rank that is not among them. It also answers errands from single peers.
class Venue {
 public:
  /// Runs on the venue's thread. What it throws goes to the peer.
  using Errands = std::function<std::vector<std::byte>(std::span<const std::byte> request)>;
  /// Takes over the connection of a rank that watches this one.
  using Watchers = std::function<void(Connection connection, int rank)>;

  struct Door {
    Address address = Address::loopback();
    std::chrono::seconds host_timeout = Network{}.host_timeout;
  };

  Venue(const Door& door, Errands errands, Watchers watchers = {});
  Venue(const Venue&) = delete;
  Venue& operator=(const Venue&) = delete;
  ~Venue();

  /// Each value of its `meeting` names another meeting.
  [[nodiscard]] const Invitation& invitation() const { return invitation_; }

  /// The connection on which another rank passes on the records of `meeting`, if it comes within `time`.
  std::optional<Connection> take_branch(std::uint64_t meeting, std::chrono::milliseconds time);

 private:
  Invitation invitation_;
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::map<std::uint64_t, Connection> branches_;
  Bell bell_;  ///< stops the thread
  std::thread thread_;
};

}  // namespace tutti::bootstrap
