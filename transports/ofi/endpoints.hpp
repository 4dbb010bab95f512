// A rank's endpoint on the fabric: one-sided transfers, and their completions. One thread at a time may use
// it.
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

/// A port's endpoints. Only the like of two ports talk, so each is a connection of its own.
enum class EndpointId : std::uint8_t { kMain, kSide };

// Plain data: ranks exchange these two.
using Name = std::array<char, 128>;
struct RemoteRegion {
  std::uint64_t base = 0;
  std::uint64_t key = 0;
};

struct Region {
  std::byte* base = nullptr;
  void* descriptor = nullptr;
  RemoteRegion remote;
};

/// It must stay where it is until it has completed.
struct Transfer {
  enum class Mode : std::uint8_t {
    kWrite,      ///< complete when the source may be reused
    kConfirmed,  ///< a write that is complete when it has arrived
    kRead,
  };

  fi_context2 context{};  ///< the provider's; it comes first, so that its address is the transfer's
  Mode mode = Mode::kWrite;
  EndpointId endpoint_id = EndpointId::kMain;
  fi_addr_t peer = 0;
  const Region* local = nullptr;
  std::size_t local_offset = 0;
  RemoteRegion remote;
  std::size_t remote_offset = 0;
  std::size_t bytes = 0;
  std::span<const std::byte> tail;          ///< written after those, if the provider reaches any memory
  std::optional<RemoteRegion> tail_target;  ///< where it goes, if not after them there too
  std::uint32_t word = 0;                   ///< what the target of a write is told, once the data is there
};

struct Completion {
  Transfer* transfer = nullptr;  ///< none if a peer's write has arrived
  std::uint32_t word = 0;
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

/// Memory that peers may write to while this lasts. A write that has begun goes on at the next poll.
struct Registration {
  Handle<fid_mr> region;
  RemoteRegion remote;
};

class Endpoints {
 public:
  /// `backlog` is the most completions that can be waiting.
  Endpoints(const Provider& provider, std::size_t backlog);

  [[nodiscard]] bool has_side_endpoint() const { return handles_.size() > 1; }
  [[nodiscard]] Name name(EndpointId endpoint_id) const;
  /// The region lasts as long as the port, and the memory must outlast that.
  Region register_staging(std::span<std::byte> memory,
                          backend::HmemInterface driver = backend::HmemInterface::kNone, int device = 0);
  /// If the provider reaches any memory. The port must outlast it.
  Registration register_output(std::span<std::byte> memory);
  /// No connection is made before the first transfer.
  fi_addr_t look_up(const Name& name);

  /// Returns 0, FI_EAGAIN if it must be tried again after a poll(), or another error.
  [[nodiscard]] int post(Transfer& transfer);
  /// Also drives the provider. The result lasts until the next call.
  std::span<const Completion> poll();

 private:
  Registration register_memory(std::span<std::byte> memory, fi_mr_attr wanted, std::string_view action);
  [[nodiscard]] fid_ep* endpoint(EndpointId endpoint_id) const {
    return handles_.at(static_cast<std::size_t>(endpoint_id)).get();
  }

  Provider provider_;
  std::uint64_t write_flags_;
  // They close from the last. A region that is bound to an endpoint can close only after it.
  Handle<fid_fabric> fabric_;
  Handle<fid_domain> domain_;
  Handle<fid_av> peers_;
  Handle<fid_cq> queue_;
  std::vector<Registration> regions_;
  std::vector<Handle<fid_ep>> handles_;
  std::vector<Completion> completions_;
};

}  // namespace tutti::ofi
