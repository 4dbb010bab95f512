// A library under test, as one worker uses it for its ranks.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "harness/api.hpp"
#include "harness/platform.hpp"
#include "job.hpp"
#include "options.hpp"
#include "workload.hpp"

namespace tutti::perf {

/// One of a worker's ranks. All libraries use the same stream.
struct Rank {
  int number = 0;
  int device = 0;
  tuttiStream_t stream = nullptr;
  std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::size_t capacity = 0;  ///< of each buffer; `out` has harness::kMaxGuardBytes extra
};

/// Makes a rank's device current, and returns it. Ranks are assigned round-robin, so they may share a device.
inline int select_device(int rank) {
  const int devices = harness::device_count();
  if (devices == 0) throw std::runtime_error("no GPU found; without one, build with -DTUTTI_BACKEND=host");
  harness::use_device(rank % devices);
  return rank % devices;
}

/// Collective. Gives each group the unique id that its leader gets from `api`.
ncclUniqueId share_id(const harness::Api& api, Worker& worker);

using OwnedComm = std::unique_ptr<ncclComm, decltype(&ncclCommAbort)>;

/// Collective. Creates a Tutti communicator with one rank per worker.
OwnedComm open_communicator(Worker& worker);

class Library {
 public:
  explicit Library(std::span<const Rank> ranks) : ranks_(ranks) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual bool supports(const harness::Case& call) const = 0;
  /// False if the output is not the collective's result, and so must not be checked.
  [[nodiscard]] virtual bool computes() const { return true; }
  /// The worker's ranks, with the buffers that this library is to use.
  [[nodiscard]] std::span<const Rank> ranks() const { return ranks_; }

  /// Must be called before issue() whenever the data type or operator changes.
  virtual void prepare(const harness::Case& call, const Workload& workload) = 0;

  virtual void begin_group() = 0;
  virtual void end_group() = 0;
  /// `local` indexes the worker's ranks.
  virtual void issue(const harness::Case& call, std::size_t local, const std::byte* in, std::byte* out) = 0;

  /// Call after synchronizing the ranks' streams. Waits for any work that the library has put on other
  /// streams, and throws on an asynchronous error.
  virtual void finish() = 0;

  /// Ends the library's kernels. Another thread may call it, and must then end the process.
  virtual void abort() {}

 private:
  std::span<const Rank> ranks_;
};

/// Collective over all workers. `title` names the library, and its version is added.
std::unique_ptr<Library> open_nccl(const harness::Api& api, std::string title, Worker& worker,
                                   std::span<const Rank> ranks,
                                   Registration registration = Registration::kNone);

/// For one rank in each process, on host buffers.
std::unique_ptr<Library> open_mpi(const Rank& rank);

/// A lower bound for any library: each rank makes one device-to-device copy, which reads and writes as many
/// bytes as the call's input and output together.
std::unique_ptr<Library> open_copy(std::span<const Rank> ranks);

/// A lower bound for a call that is staged in host memory: each rank's copy engines move the bytes that its
/// link must carry, in both directions at once. It uses a second stream, and so cannot be captured.
std::unique_ptr<Library> open_pcie(std::span<const Rank> ranks);

}  // namespace tutti::perf
