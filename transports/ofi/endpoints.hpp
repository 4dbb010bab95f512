// A rank's libfabric endpoints: one-sided operations and their completions. Not thread-safe.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/runtime.hpp"
#include "ofi/provider.hpp"

namespace tutti::ofi {

/// An endpoint talks only to the peer's endpoint with the same id, so each id is a separate connection.
enum class EndpointId : std::uint8_t { kMain, kSecondary };

// Ranks exchange these two types, so they are trivially copyable.
using EndpointName = std::array<char, 128>;
struct RemoteRegion {
  std::uint64_t base = 0;
  std::uint64_t key = 0;
};

struct Region {
  std::byte* base = nullptr;
  void* descriptor = nullptr;
  RemoteRegion remote;
};

/// One RMA operation. It must not move in memory until it has completed.
struct RmaOp {
  enum class Mode : std::uint8_t {
    kWrite,           ///< complete when the source may be reused
    kDeliveredWrite,  ///< complete when the data has reached the target
    kRead,
  };

  fi_context2 context{};  ///< for the provider; first, so that its address is the RmaOp's
  Mode mode = Mode::kWrite;
  EndpointId endpoint_id = EndpointId::kMain;
  fi_addr_t peer = 0;
  const Region* local = nullptr;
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
  int error = 0;
};

struct Close {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
};
template <class Object>
using Handle = std::unique_ptr<Object, Close>;

/// Lets peers write to a memory range until destroyed. A write that has begun continues at the next poll().
struct Registration {
  Handle<fid_mr> region;
  RemoteRegion remote;
};

class Endpoints {
 public:
  /// `cq_size` is the maximum number of completions that can be pending.
  Endpoints(const Provider& provider, std::size_t cq_size);

  [[nodiscard]] bool has_secondary_endpoint() const { return handles_.size() > 1; }
  [[nodiscard]] EndpointName name(EndpointId endpoint_id) const;
  /// The region stays registered until this object is destroyed, and `memory` must outlive this object.
  Region register_staging(std::span<std::byte> memory,
                          backend::HmemInterface hmem = backend::HmemInterface::kNone, int device = 0);
  /// Requires Provider::supports_user_buffer_io(). This object must outlive the Registration.
  Registration register_output(std::span<std::byte> memory);
  /// Adds a peer to the address vector. No connection is made before the first operation.
  fi_addr_t insert_address(const EndpointName& name);

  /// Returns 0, FI_EAGAIN if the operation must be retried after a poll(), or another error.
  [[nodiscard]] int post(RmaOp& op);
  /// Also drives the provider's progress. The result is valid until the next call.
  std::span<const Completion> poll();

 private:
  Registration register_memory(std::span<std::byte> memory, fi_mr_attr mr_attr, std::string_view action);
  [[nodiscard]] fid_ep* endpoint(EndpointId endpoint_id) const {
    return handles_.at(static_cast<std::size_t>(endpoint_id)).get();
  }

  Provider provider_;
  std::uint64_t write_flags_;
  // Closed in reverse order. A region that is bound to an endpoint can be closed only after the endpoint.
  Handle<fid_fabric> fabric_;
  Handle<fid_domain> domain_;
  Handle<fid_av> av_;
  Handle<fid_cq> cq_;
  std::vector<Registration> regions_;
  std::vector<Handle<fid_ep>> handles_;
  std::vector<Completion> completions_;
};

}  // namespace tutti::ofi
