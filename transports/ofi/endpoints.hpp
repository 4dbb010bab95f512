// libfabric endpoints on one NIC: one-sided operations and their completions. Not thread-safe.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/runtime.hpp"
#include "ofi/provider.hpp"

namespace tutti::ofi {

/// An endpoint talks only to the peer's endpoint with the same id, so each id is a separate connection.
enum class EndpointId : std::uint8_t { kMain, kSecondary };

// Ranks exchange these three types, so they are trivially copyable.
using EndpointName = std::array<char, 128>;
struct RemoteRegion {
  std::uint64_t base = 0;
  std::uint64_t key = 0;
};
struct EndpointInfo {
  EndpointName name{};
  EndpointName secondary_name{};  ///< all zeros if there is no secondary endpoint
  RemoteRegion scratch;
  // For messages.
  std::array<char, 24> nic{};
  std::uint64_t locked_memory_limit = 0;  ///< in bytes; 0 if there is none, or the provider locks no memory
};

struct Region {
  std::byte* base = nullptr;
  void* descriptor = nullptr;
  RemoteRegion remote;
};

/// One RMA operation. It must not move in memory until it has completed.
struct RmaOp {
  enum class Mode : std::uint8_t {
    kWrite,           ///< complete when the source may be reused, and no later write can overtake it
    kDeliveredWrite,  ///< complete when the data has reached the target
    kRead,
  };

  fi_context2 context{};  ///< for the provider; first, so that its address is the RmaOp's
  Mode mode = Mode::kWrite;
  EndpointId endpoint_id = EndpointId::kMain;
  fi_addr_t peer = 0;
  Region local;
  std::size_t local_offset = 0;
  RemoteRegion remote;
  std::size_t remote_offset = 0;
  std::size_t bytes = 0;
  std::span<const std::byte> tail;          ///< user-buffer I/O: written after the first `bytes`
  std::optional<RemoteRegion> tail_target;  ///< destination of `tail`, if not contiguous
  std::uint32_t cq_data = 0;                ///< given to the target once the data has arrived
};

struct Completion {
  RmaOp* op = nullptr;  ///< null for an incoming write from a peer
  std::uint32_t cq_data = 0;
  std::string error{};  ///< empty on success
};

/// Closes a libfabric object, and logs a failure.
void close_object(fid& object) noexcept;

struct Close {
  void operator()(auto* object) const { close_object(object->fid); }
};
template <class Object>
using Handle = std::unique_ptr<Object, Close>;

/// Lets peers write to a memory range until destroyed. A write that has begun continues at the next poll().
/// The Endpoints must outlive it.
struct Registration {
  Handle<fid_mr> handle;
  Region region;
};

class Endpoints {
 public:
  static constexpr std::size_t kScratchBytes = 256 * kKiB;

  /// `cq_size` is the maximum number of completions that can be pending.
  Endpoints(const Provider& provider, std::size_t cq_size);
  Endpoints(const Endpoints&) = delete;
  Endpoints& operator=(const Endpoints&) = delete;
  ~Endpoints();

  [[nodiscard]] const Provider& provider() const { return provider_; }
  [[nodiscard]] const EndpointInfo& info() const { return info_; }
  [[nodiscard]] bool has_secondary_endpoint() const { return handles_.size() > 1; }
  /// Explains that a write from here to `peer` has failed with `error`.
  [[nodiscard]] std::string describe_failure(int rank, int peer, const EndpointInfo& peer_info,
                                             std::string_view error) const;

  Registration register_staging(std::span<std::byte> memory,
                                backend::HmemInterface hmem = backend::HmemInterface::kNone, int device = 0);
  /// Requires Provider::supports_user_buffer_io().
  Registration register_output(std::span<std::byte> memory);
  /// Adds a peer to the address vector at its first use. No connection is made before the first operation.
  fi_addr_t address_of(const EndpointName& name);

  /// Lets `peer` write here. efa takes writes only from endpoints in its address vector.
  void accept_writes_from(const EndpointInfo& peer);

  /// A delivered write between the scratch regions of this and `peer`. Their contents mean nothing, and they
  /// last as long as the endpoints, so this write is harmless whatever communicators the peer has. The caller
  /// sets RmaOp::peer.
  [[nodiscard]] RmaOp scratch_write(const EndpointInfo& peer) const;

  /// Returns 0, FI_EAGAIN if the operation must be retried after a poll(), or another error.
  [[nodiscard]] int post(RmaOp& op);
  /// Also drives the provider's progress. The result is valid until the next call. Throws an error that
  /// belongs to no operation.
  std::span<const Completion> poll();
  /// Throws if the provider has reported an error on the event queue.
  void check_events();

 private:
  void open_endpoint(std::string_view action);
  Registration register_memory(std::span<std::byte> memory, fi_mr_attr mr_attr, std::string_view action);
  void read_failure();
  [[nodiscard]] std::string text_of(const EndpointInfo& info) const;
  [[nodiscard]] fid_ep* endpoint(EndpointId endpoint_id) const {
    return handles_.at(static_cast<std::size_t>(endpoint_id)).get();
  }

  Provider provider_;
  std::uint64_t write_flags_;
  EndpointInfo info_;
  std::map<EndpointName, fi_addr_t> addresses_;
  std::vector<Completion> completions_;
  // Closed in reverse order. A region that is bound to an endpoint must be closed before the endpoint.
  backend::Memory scratch_memory_;
  Handle<fid_fabric> fabric_;
  Handle<fid_eq> eq_;
  Handle<fid_domain> domain_;
  Handle<fid_av> av_;
  Handle<fid_cq> cq_;
  std::vector<Handle<fid_ep>> handles_;
  Registration scratch_;
};

}  // namespace tutti::ofi
