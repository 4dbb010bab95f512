// Transfers on their way: those that the fabric has no room for yet, and those that it has not completed.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <vector>

#include "layout/proxy_fifo.hpp"
#include "ofi/endpoints.hpp"

namespace tutti::ofi {

using Clock = std::chrono::steady_clock;

struct Parcel {
  Transfer transfer;                                      ///< first, so that a completion leads back here
  Notice notice;                                          ///< with the rank at the other end for its peer
  Clock::time_point deadline = Clock::time_point::max();  ///< for the fabric to take it
};

class Dispatcher {
 public:
  struct Handlers {
    std::function<void(Notice)> arrived;
    std::function<void(const Parcel&, int error)> completed;
  };

  Dispatcher(Port& port, Handlers handlers) : port_(port), handlers_(std::move(handlers)) {}

  void add(const Parcel& parcel);
  /// Posts what it can and calls the handlers, which may add more. True if anything happened.
  bool step();

 private:
  bool post_waiting();
  void complete(Parcel* parcel, int error);

  Port& port_;
  Handlers handlers_;
  std::deque<Parcel> parcels_;
  std::vector<Parcel*> free_;
  std::vector<Parcel*> waiting_;
  std::vector<Parcel*> trying_;
};

}  // namespace tutti::ofi
