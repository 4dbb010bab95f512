// Two ranks on two hosts, for tests that stand in for their kernels.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <mutex>
#include <vector>

#include "device/fifo.hpp"
#include "kernels/host/context.hpp"
#include "ofi/proxy_client.hpp"

namespace tutti::test {

using CollectiveSlot = FifoSlot<HostContext, Traffic::kCollectives>;

inline const MachineModel& two_hosts() {
  static const MachineModel machine =
      model_machine({.ranks = 2, .placement = Placement(std::array<Placement::Location, 2>{{{1}, {2}}})});
  return machine;
}

inline ofi::Provider loopback_provider() {
  return ofi::find_providers({bootstrap::Address::loopback()}).usable.at(0);
}

/// One rank of a communicator of two, with only the collective FIFO to the other rank.
class FabricRank {
 public:
  struct Options {
    bool device_memory = false;
    ofi::Clock::duration timeout = std::chrono::seconds(30);
  };

  FabricRank(const ofi::Provider& provider, int rank, Options options)
      : rank_(rank), staging_(two_hosts(), rank, {}) {
    if (options.device_memory) staging_.add_device_memory(nullptr);
    const ofi::ProxyThread::Reference reference = ofi::ProxyThread::get_or_create(
        {.provider = provider, .ranks = 2, .index_on_device = rank, .kernels_progress = true});
    thread = reference.thread;
    client = std::make_unique<ofi::ProxyClient>(reference, rank, staging_, options.timeout);
    proxy_fifos_ = staging_.proxy_fifos();
    device_comm_ = {.rank = rank,
                    .layout = two_hosts().base_layout,
                    .fifo_ends = fifo_ends_.data(),
                    .proxy_fifos = proxy_fifos_.data()};
    fifo_ends_.at(device_comm_.fifo_index(Traffic::kCollectives, 1 - rank)) =
        staging_.end(Traffic::kCollectives, 1 - rank);
  }
  FabricRank(const FabricRank&) = delete;
  FabricRank& operator=(const FabricRank&) = delete;
  ~FabricRank() { client.reset(); }

  friend void connect(FabricRank& rank0, FabricRank& rank1) {
    const std::vector infos{rank0.client->connect_info(), rank1.client->connect_info()};
    for (FabricRank* rank : {&rank0, &rank1}) {
      rank->client->start(two_hosts(), {}, infos,
                          {[rank](const Error& error) { rank->record(error); }, [] { return false; },
                           [](std::size_t) {}, [rank](int) { return rank->peer_is_running.load(); }});
    }
  }

  [[nodiscard]] CollectiveSlot slot(std::uint64_t piece) { return {ctx_, device_comm_, 1 - rank_, piece}; }
  [[nodiscard]] std::weak_ptr<std::byte> staging_memory() const { return staging_.memory().host; }

  /// The first; empty if there is none.
  [[nodiscard]] std::string failure() {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  std::shared_ptr<ofi::ProxyThread> thread;
  std::unique_ptr<ofi::ProxyClient> client;
  std::atomic<bool> peer_is_running = true;

 private:
  void record(const Error& error) {
    const std::scoped_lock lock(mutex_);
    if (failure_.empty()) failure_ = error.what();
  }

  int rank_;
  HostContext ctx_{{}, VectorUnit::kBaseline};
  ofi::NetStaging staging_;
  std::vector<ProxyFifo> proxy_fifos_;
  std::array<FifoEnd, 4> fifo_ends_;
  DeviceComm device_comm_;
  std::mutex mutex_;
  std::string failure_;
};

/// Sends 10 laps of pieces of many sizes, and checks their contents and that only credits make room.
void expect_pieces_to_cross(FabricRank& sender, FabricRank& receiver);

}  // namespace tutti::test
