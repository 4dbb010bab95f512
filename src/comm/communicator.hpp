// One rank's communicator: its components, and its life cycle from init to destruction.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "backend/background_release.hpp"
#include "backend/runtime.hpp"
#include "bootstrap/listener.hpp"
#include "comm/operators.hpp"
#include "connect/registry.hpp"
#include "connect/resources.hpp"
#include "health/flight_recorder.hpp"
#include "health/watchdog.hpp"
#include "launch/launcher.hpp"
#include "ranks/device_use.hpp"
#include "ranks/init_args.hpp"
#include "ranks/peer_table.hpp"
#include "support/error.hpp"

namespace tutti {

/// One thread at a time may launch or change the state. abort(), revoke(), fail_with() and the
/// const members are thread-safe.
class Communicator {
 public:
  enum class State : std::uint8_t { kActive, kSuspended, kFinalized, kRevoked };

  /// Collective. If it fails on one rank it fails on all.
  static std::shared_ptr<Communicator> join(const InitArgs& init_args, const std::stop_token& stop);

  /// Expects the device to be current.
  Communicator(const InitArgs& init_args, bootstrap::Session& session);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// Waits for eager launches.
  ~Communicator();

  [[nodiscard]] int rank() const { return device_comm().rank; }
  [[nodiscard]] int ranks() const { return device_comm().ranks(); }
  [[nodiscard]] int device() const { return init_args_.device; }
  /// The same on all ranks, and unique to this communicator.
  [[nodiscard]] std::uint64_t comm_hash() const { return peer_table_.infos()[0].listener.exchange_id; }
  [[nodiscard]] const InitArgs& init_args() const { return init_args_; }
  [[nodiscard]] const MachineModel& machine() const { return resources_->machine; }
  [[nodiscard]] const Resources& resources() const { return *resources_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] PeerTable& peer_table() { return peer_table_; }
  [[nodiscard]] Operators& operators() { return operators_; }
  [[nodiscard]] Registry& registry() { return *registry_; }
  [[nodiscard]] Launcher& launcher() { return *launcher_; }
  [[nodiscard]] FlightRecorder& flight_recorder() { return flight_recorder_; }

  /// Whether another rank of this communicator is in this process and on this device.
  [[nodiscard]] bool has_process_peer_on_device() const { return has_process_peer_on_device_; }
  [[nodiscard]] bool shares_gpu_in_process() const {
    return has_process_peer_on_device_ && peer_table_.info(0).device.processor == backend::Processor::kGpu;
  }
  /// Whether `stream` may be a queue that another rank of this communicator also uses.
  [[nodiscard]] bool contends_for(backend::Stream stream) const {
    return has_process_peer_on_device_ && backend::is_shared_default(stream);
  }
  /// For init, and for launches in place of a stream that this rank contends_for().
  [[nodiscard]] backend::Stream own_stream() const { return resources_->stream.get(); }

  /// Throws if the ranks' devices would read the call's type differently.
  void check_encoding(const Collective& call) const;

  /// Makes running and queued kernels give up at their next wait, and tells the other ranks. Only the
  /// first failure is kept. Watchdog::fail_with() says which code the others get.
  void fail_with(const Error& error) { watchdog_->fail_with(error); }
  /// Like fail_with(), for a fault of this rank alone: the other ranks get ncclRemoteError.
  void fail_as_remote_error(const Error& error) { watchdog_->fail_as_remote_error(error); }
  /// Like fail_with(), but the other ranks treat this rank as lost.
  void abort() { watchdog_->abort(); }
  /// Like abort(), but only the ranks that wait for this rank fail.
  void revoke();
  void finalize();
  // Collective.
  void suspend(const std::stop_token& stop);
  void resume(const std::stop_token& stop);

  /// The error that has stopped the communicator for good, if any. The caller must report it to the program.
  [[nodiscard]] std::optional<Error> collect_failure() const;
  /// Throws the error of collect_failure(), or ncclInvalidUsage if the state is not kActive.
  void throw_if_stopped() const;
  /// Throws that error if one of this rank's calls has failed and the program has not been told.
  void throw_uncollected_failure() const;

  /// For ncclCommDump: JSON values by name.
  [[nodiscard]] std::map<std::string, std::string> describe() const;

 private:
  [[nodiscard]] const DeviceComm& device_comm() const { return resources_->device_comm; }
  /// Call before telling the peers that this rank has left: the proxy may still hold data that kernels sent.
  void finish_sends_and_close();
  /// The state stays kRevoked if another thread has revoked the communicator meanwhile.
  void change_state(State from, State to);
  /// If `change` fails on one rank, the call fails on all ranks.
  void run_on_all_ranks(std::string_view function, const std::stop_token& stop,
                        const std::function<void(bootstrap::Session&)>& change);
  void log(LogLevel level, LogSubsystem subsystem, std::string_view message) const;

  InitArgs init_args_;
  std::string label_;  ///< for messages
  std::optional<DeviceUse> device_use_;
  PeerTable peer_table_;
  bool has_process_peer_on_device_ = false;
  bool fp8_encodings_differ_ = false;
  std::shared_ptr<Resources> resources_;
  FlightRecorder flight_recorder_;
  std::unique_ptr<bootstrap::Listener> listener_;
  std::shared_ptr<bootstrap::Gossip> gossip_;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<Registry> registry_;
  Operators operators_;
  std::atomic<State> state_{State::kActive};
  std::unique_ptr<Launcher> launcher_;
  std::optional<background_release::Pause> release_pause_;  ///< if another rank on a GPU is in this process
};

}  // namespace tutti
