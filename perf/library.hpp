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
  std::size_t capacity = 0;  ///< of each; `out` has harness::kWidestGuard more
};

/// Selects a rank's device, and returns it. Ranks go round the devices, and share them if there are too few.
inline int take_device(int rank) {
  const int devices = harness::device_count();
  if (devices == 0) throw std::runtime_error("no GPU found; without one, build with -DTUTTI_BACKEND=host");
  harness::use_device(rank % devices);
  return rank % devices;
}

/// Collective. The id that the first worker gets from `api`.
ncclUniqueId share_id(const harness::Api& api, Worker& worker);

using OwnedComm = std::unique_ptr<ncclComm, decltype(&ncclCommAbort)>;

/// Collective. A communicator of Tutti's, with a rank for each worker.
OwnedComm open_communicator(Worker& worker);

class Library {
 public:
  explicit Library(std::span<const Rank> ranks) : ranks_(ranks) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  virtual ~Library() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual bool supports(const harness::Case& call) const = 0;
  /// If not, there is nothing to check.
  [[nodiscard]] virtual bool computes() const { return true; }
  /// The worker's ranks, with the buffers that this library is to use.
  [[nodiscard]] std::span<const Rank> ranks() const { return ranks_; }

  /// Comes before calls of a new type or operator.
  virtual void prepare(const harness::Case& call, const Workload& workload) = 0;

  virtual void begin_group() = 0;
  virtual void end_group() = 0;
  /// `local` indexes the worker's ranks.
  virtual void issue(const harness::Case& call, std::size_t local, const std::byte* in, std::byte* out) = 0;

  /// Throws if work that has been waited for failed.
  virtual void check_health() = 0;

 private:
  std::span<const Rank> ranks_;
};

/// Collective over all workers. `title` names the library, and its version is added.
std::unique_ptr<Library> open_nccl(const harness::Api& api, std::string title, Worker& worker,
                                   std::span<const Rank> ranks,
                                   Registration registration = Registration::kNone);

/// For one rank in each process, on host buffers.
std::unique_ptr<Library> open_mpi(const Rank& rank);

/// No library, but the floor for any: each rank makes one copy within its device, which reads and writes as
/// many bytes as the call's input and output have together.
std::unique_ptr<Library> open_copy(std::span<const Rank> ranks);

}  // namespace tutti::perf
