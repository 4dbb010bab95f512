// The runtime calls that the rest of the library needs. backend/hip and backend/host implement them.
// They act on the current device and throw Error.
#pragma once

#include <tutti/backend.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/host/host_progress.hpp"
#include "layout/device_comm.hpp"
#include "layout/link_test.hpp"
#include "layout/overlap_work.hpp"
#include "layout/work.hpp"

namespace tutti::backend {

// ---- Devices ----

enum class Processor : std::uint8_t { kCpu, kGpu };

/// Plain data: ranks exchange it.
struct DeviceInfo {
  Processor processor = Processor::kCpu;
  std::array<char, 32> bus_id{};  ///< names the device on this host, whatever ordinal a process gives it
  std::array<char, 64> name{};
  std::array<char, 16> target{};  ///< such as gfx90a; empty for a CPU
  std::uint32_t compute_units = 1;
  std::uint32_t threads = 1;  ///< the most in a block
  std::uint64_t ticks_per_second = 0;
  bool fnuz = false;  ///< its fp8 encodings are the FNUZ pair
};

void check_device(int device);
int current_device();
DeviceInfo describe_device();

/// What the runtime says of the way to another GPU of this host.
enum class PeerLink : std::uint8_t {
  kUnknown,  ///< this process does not see that GPU
  kNone,     ///< no peer access
  kPcie,
  kDirect,  ///< xGMI or NVLink
};
PeerLink link_to(const DeviceInfo& peer);

/// For a thread of the library's own, before its first other call. Such a thread starts with device 0
/// current, where a call could make a context that takes hundreds of MiB.
void set_thread_device(int device) noexcept;

/// Loads the kernels now. Loaded at first use, one might wait for ever behind a kernel that is spinning.
/// Returns the most bytes of stack that a lane of one needs.
std::size_t load_kernels();

/// Bytes for each lane; nothing if the runtime has no such limit. To set it may wait for the device.
std::optional<std::size_t> stack_limit();
void set_stack_limit(std::size_t bytes);

/// Makes a device current and puts the caller's back afterwards.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();  // NOLINT(performance-trivially-destructible): on the host only

 private:
  std::optional<int> previous_;  ///< set if the device was changed
  std::optional<int> pushed_;  ///< set in its place if the thread had no context, and must be left with none
};

// ---- Streams ----

using Stream = tuttiStream_t;
using OwnedStream = std::unique_ptr<std::remove_pointer_t<Stream>, void (*)(Stream)>;

/// A stream that waits for no other unless told to.
OwnedStream create_stream();

/// Whether a launch on `stream` returns only when its work is done.
bool blocks_caller(Stream stream);

/// Whether all threads that name `stream` get one queue without having asked for that.
bool is_shared_default(Stream stream);

/// Whether work on `later` is sure to follow what was put on `earlier`, perhaps by another thread.
bool same_queue(Stream earlier, Stream later);

/// When two threads first use a stream each at the same moment, NVIDIA's driver may give both the same
/// hardware queue, where one rank's second kernel then holds up the other's first for ever. So threads that
/// share a device take turns to submit. One goes ahead without the turn if its holder is stuck, behind a
/// queue that the application has filled. On a busy GPU a holder can be slow without that, so until one has
/// been stuck the others wait longer.
inline std::unique_lock<std::timed_mutex> lock_submission() {
  static std::timed_mutex turn;
  static std::atomic<bool> jams = false;
  const std::chrono::milliseconds patience(jams ? 100 : 2000);
  std::unique_lock lock(turn, std::chrono::system_clock::now() + patience);
  if (!lock) jams = true;
  return lock;
}

/// Identifies the graph capture that `stream` is in; 0 if none.
std::uint64_t capture_id(Stream stream);

/// A point in a stream. It counts as reached until it is first recorded, and outlives the stream.
class Event {
 public:
  struct State;  ///< the back end's

  Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void record(Stream stream);
  /// What is put on `stream` from now on waits for the point recorded last.
  void make_wait(Stream stream) const;
  /// For any thread.
  void synchronize() const;

  [[nodiscard]] State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// Makes each launch of a graph that is being captured wait for an event, and record it again.
class ReplayOrder {
 public:
  /// What `stream` captures from now on waits for the event, as it stands when the graph is launched.
  ReplayOrder(Event& event, Stream stream);

  /// Moves the record behind what `stream` has captured so far.
  void extend(Stream stream);

 private:
  Event& event_;
  void* record_ = nullptr;  ///< nodes of the graph
  std::vector<void*> recorded_after_;
};

// ---- Memory ----

/// Owns memory, or a mapping of it. The address is the one that kernels use.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// All are zeroed on return. `stream` is one of the library's own.
Memory allocate_private(std::size_t bytes, Stream stream);
Memory allocate_staging(std::size_t bytes, Stream stream);  ///< for other devices to write
Memory allocate_host_visible(std::size_t bytes);            ///< at one address for host and device

void upload(std::byte* to, std::span<const std::byte> from, Stream stream);

/// Why allocate_staging() has no memory that stays coherent when another GPU writes it. Empty if it has.
std::string coherent_memory_problem();

/// Whether `address` is in memory of that sort, and not in ordinary device memory.
bool is_coherent(const std::byte* address);

/// Lets this device use a window of `device` in this process.
void enable_peer_access(int device);

/// Whole pages that can be exported: of ordinary memory, and for the application of the sort that suits zero
/// copy on this device.
Memory allocate_ordinary(std::size_t bytes);
Memory allocate_shareable(std::size_t bytes);

struct Allocation {
  std::byte* base = nullptr;
  std::size_t bytes = 0;
  std::uint64_t id = 0;  ///< differs from that of any earlier one at the same address
};

/// The allocation that holds `address`, if it is of a sort that might be exported.
std::optional<Allocation> find_allocation(const std::byte* address);

/// Whose driver a NIC must ask for the device's memory.
enum class HmemInterface : std::uint8_t { kNone, kCuda, kRocr };
HmemInterface memory_driver();

using IpcHandle = std::array<std::byte, 64>;
IpcHandle export_memory(std::byte* base);
Memory import_memory(const IpcHandle& handle);

/// Lets this device use host memory that the caller keeps mapped.
Memory map_host_memory(std::span<std::byte> memory);

// ---- Launches ----

struct Launch {
  Grid grid;
  Stream stream = nullptr;
  HostEnvironment environment;
  Event* done = nullptr;  ///< if set, it is recorded after the launch
};

void launch(const DeviceComm& self, const Work& work, const Launch& how);
void launch(const DeviceComm& self, const Fusion& fusion, const Launch& how);
void launch(const DeviceComm& self, const Transfers& transfers, const Launch& how);
void launch(const DeviceComm& self, const Signal& signal, const Launch& how);
void launch(const DeviceComm& self, const Bias& bias, const Launch& how);
void launch(const DeviceComm& self, const FusedNorm& fused, const Launch& how);
void launch(const DeviceComm& self, const LayerNorm& norm, const Launch& how);
void launch(const DeviceComm& self, const TileWait& wait, const Launch& how);
void launch(const DeviceComm& self, const LinkTest& test, const Launch& how);

/// Queues a store of the device's clock in host-visible memory.
void stamp_time(std::uint64_t* ticks, Stream stream);

/// Queues a copy within the memory that the device can reach.
void copy_async(std::byte* to, const std::byte* from, std::size_t bytes, Stream stream);

}  // namespace tutti::backend
