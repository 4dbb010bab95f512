#include "ofi/endpoints.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>

#include "ofi/library.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/pages.hpp"
#include "support/process.hpp"

namespace tutti::ofi {
namespace {

template <class Object, class Open>
Handle<Object> open(std::string_view action, Open call) {
  Object* object = nullptr;
  check(call(&object), action);
  return Handle<Object>(object);
}

EndpointName name_of(fid_ep* endpoint) {
  EndpointName name{};
  std::size_t size = name.size();
  check(fi_getname(&endpoint->fid, name.data(), &size), "read the endpoint's address");
  return name;
}

/// A provider for RDMA pins memory for each connection too, and reports a failure to do so as a failure of
/// the connection.
std::uint64_t locked_memory_limit(const Provider& provider) {
  rlimit limit{};
  const bool limited =
      provider.is_rdma() && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return limited ? std::max<std::uint64_t>(limit.rlim_cur, 1) : 0;
}

std::string locked_memory_advice(const EndpointInfo& info, std::string_view whose) {
  if (info.locked_memory_limit == 0) return {};
  return fmt::format("; {} ulimit -l is {} KiB, which may be too low", whose,
                     info.locked_memory_limit / kKiB);
}

}  // namespace

void close_object(fid& object) noexcept {
  try {
    check(fi_close(&object), "close a libfabric object");
  } catch (const std::exception& error) {
    write_log(LogLevel::kWarn, LogSubsystem::kInit, error.what());
  }
}

// TCP and shm deliver in order, so their writes need no acknowledgement.
Endpoints::Endpoints(const Provider& provider, std::size_t cq_size)
    : provider_(provider),
      write_flags_(provider.is_tcp() || provider.is_shm() ? FI_INJECT_COMPLETE : FI_DELIVERY_COMPLETE),
      info_{.locked_memory_limit = locked_memory_limit(provider)},
      scratch_memory_(allocate_pages(kScratchBytes)) {
  const SignalHandlerGuard signal_guard;
  fi_info* info = provider.info.get();
  const std::string action = "open " + provider.text();
  fi_eq_attr eq_attr{.wait_obj = FI_WAIT_NONE};
  fi_av_attr av_attr{.type = info->domain_attr->av_type};
  fi_cq_attr cq_attr{.size = cq_size, .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_NONE};

  try {
    fabric_ =
        open<fid_fabric>(action, [&](auto out) { return library().fabric(info->fabric_attr, out, nullptr); });
    eq_ = open<fid_eq>(action, [&](auto out) { return fi_eq_open(fabric_.get(), &eq_attr, out, nullptr); });
    domain_ =
        open<fid_domain>(action, [&](auto out) { return fi_domain(fabric_.get(), info, out, nullptr); });
    av_ = open<fid_av>(action, [&](auto out) { return fi_av_open(domain_.get(), &av_attr, out, nullptr); });
    cq_ = open<fid_cq>(action, [&](auto out) { return fi_cq_open(domain_.get(), &cq_attr, out, nullptr); });
    open_endpoint(action);
    if (provider.is_plain_tcp() && (info->domain_attr->mr_mode & FI_MR_ENDPOINT) == 0) open_endpoint(action);
  } catch (const Error& error) {
    throw Error(error.code(), error.what() + locked_memory_advice(info_, "its"));
  }

  scratch_ = register_staging({scratch_memory_.get(), kScratchBytes});
  info_.name = name_of(endpoint(EndpointId::kMain));
  info_.scratch = scratch_.region.remote;
  if (has_secondary_endpoint()) info_.secondary_name = name_of(endpoint(EndpointId::kSecondary));
  provider.nic().copy(info_.nic.data(), info_.nic.size() - 1);
}

/// rxm crashes if it closes with a peer's write unread. None can succeed once the last region is closed.
Endpoints::~Endpoints() {
  scratch_.handle.reset();
  if (provider_.is_plain_tcp()) return;  // a poll could continue a write to a user's buffer
  fi_cq_data_entry entry{};
  for (const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
       std::chrono::steady_clock::now() < deadline;) {
    fi_cq_err_entry failure{};
    const ssize_t count = fi_cq_read(cq_.get(), &entry, 1);
    if (count != 1 && (count != -FI_EAVAIL || fi_cq_readerr(cq_.get(), &failure, 0) != 1)) return;
  }
}

void Endpoints::open_endpoint(std::string_view action) {
  fi_info* info = provider_.info.get();
  if (provider_.name() == "cxi") info->tx_attr->op_flags = write_flags_;  // fi_writedata() takes no flags
  const Handle<fid_ep>& opened = handles_.emplace_back(
      open<fid_ep>(action, [&](auto out) { return fi_endpoint(domain_.get(), info, out, nullptr); }));
  check(fi_ep_bind(opened.get(), &av_->fid, 0), action);
  check(fi_ep_bind(opened.get(), &cq_->fid, FI_TRANSMIT | FI_RECV), action);
  check(fi_ep_bind(opened.get(), &eq_->fid, 0), action);  // efa ends the process on an error if it has none
  if (provider_.is_efa() && provider_.supports_hmem()) {
    // The read that flushes device memory is from this rank itself, and must go through the NIC.
    constexpr int kSharedMemoryPermitted = 11;  // FI_OPT_SHARED_MEMORY_PERMITTED, from libfabric 1.19
    constexpr bool kPermitted = false;
    check(fi_setopt(&opened->fid, FI_OPT_ENDPOINT, kSharedMemoryPermitted, &kPermitted, sizeof kPermitted),
          action);
  }
  check(fi_enable(opened.get()), action);
}

std::string Endpoints::text_of(const EndpointInfo& info) const {
  std::array<char, 256> address{};
  std::size_t size = address.size();
  fi_av_straddr(av_.get(), info.name.data(), address.data(), &size);
  return fmt::format("{} ({})", info.nic.data(), address.data());
}

std::string Endpoints::describe_failure(int rank, int peer, const EndpointInfo& peer_info,
                                        std::string_view error) const {
  return fmt::format(
      "the fabric cannot reach rank {}: {}; {} from rank {} on {} to rank {} on {}{}", peer, error,
      provider_.name(), rank, text_of(info_), peer, text_of(peer_info),
      locked_memory_advice(info_, "the writer's") + locked_memory_advice(peer_info, "the target's"));
}

Registration Endpoints::register_memory(std::span<std::byte> memory, fi_mr_attr mr_attr,
                                        std::string_view action) {
  const fi_domain_attr& domain = *provider_.info->domain_attr;
  const iovec span{memory.data(), memory.size()};
  mr_attr.mr_iov = &span;
  mr_attr.iov_count = 1;
  // If the provider lets us choose the key, a random one keeps out processes outside the job.
  const std::size_t key_bits = 8 * std::clamp<std::size_t>(domain.mr_key_size, 1, 8) - 1;
  mr_attr.requested_key = random_word() >> (64 - key_bits);

  Handle<fid_mr> region =
      open<fid_mr>(action, [&](auto out) { return fi_mr_regattr(domain_.get(), &mr_attr, 0, out); });
  if ((domain.mr_mode & FI_MR_ENDPOINT) != 0) {
    check(fi_mr_bind(region.get(), &endpoint(EndpointId::kMain)->fid, 0), action);
    check(fi_mr_enable(region.get()), action);
  }
  const bool by_address = (domain.mr_mode & FI_MR_VIRT_ADDR) != 0;
  const RemoteRegion remote{by_address ? reinterpret_cast<std::uint64_t>(memory.data()) : 0,
                            fi_mr_key(region.get())};
  void* const descriptor = fi_mr_desc(region.get());
  return {std::move(region), {memory.data(), descriptor, remote}};
}

Registration Endpoints::register_staging(std::span<std::byte> memory, backend::HmemInterface hmem,
                                         int device) {
  fi_mr_attr mr_attr{.access = FI_WRITE | FI_REMOTE_WRITE | FI_READ | FI_REMOTE_READ};
  if (hmem != backend::HmemInterface::kNone)
    mr_attr.iface = hmem == backend::HmemInterface::kCuda ? FI_HMEM_CUDA : FI_HMEM_ROCR;
  if (hmem == backend::HmemInterface::kCuda) mr_attr.device.cuda = device;
  return register_memory(
      memory, mr_attr,
      fmt::format("register {} bytes with {} (see ulimit -l)", memory.size(), provider_.text()));
}

Registration Endpoints::register_output(std::span<std::byte> memory) {
  return register_memory(memory, {.access = FI_REMOTE_WRITE}, "register a call's output with the fabric");
}

fi_addr_t Endpoints::address_of(const EndpointName& name) {
  if (const auto known = addresses_.find(name); known != addresses_.end()) return known->second;
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(av_.get(), name.data(), 1, &address, 0, nullptr);
  check(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "look up a peer with " + provider_.text());
  return addresses_[name] = address;
}

void Endpoints::accept_writes_from(const EndpointInfo& peer) {
  if (provider_.is_efa()) address_of(peer.name);
}

RmaOp Endpoints::scratch_write(const EndpointInfo& peer) const {
  return {.mode = RmaOp::Mode::kDeliveredWrite,
          .local = scratch_.region,
          .remote = peer.scratch,
          .bytes = sizeof(std::uint64_t)};
}

int Endpoints::post(RmaOp& op) {
  fid_ep* const from = endpoint(op.endpoint_id);
  std::array<iovec, 2> local{{{op.local.base + op.local_offset, op.bytes},
                              {const_cast<std::byte*>(op.tail.data()), op.tail.size()}}};
  std::array<void*, 2> descriptors{op.local.descriptor};
  std::array<fi_rma_iov, 2> remote{{{op.remote.base + op.remote_offset, op.bytes, op.remote.key}}};
  if (const auto& target = op.tail_target) {
    remote[1] = {target->base, op.tail.size(), target->key};
  } else {
    remote[0].len += op.tail.size();
  }
  const fi_msg_rma message{.msg_iov = local.data(),
                           .desc = descriptors.data(),
                           .iov_count = op.tail.empty() ? 1U : 2U,
                           .addr = op.peer,
                           .rma_iov = remote.data(),
                           .rma_iov_count = op.tail_target ? 2U : 1U,
                           .context = &op.context,
                           .data = op.cq_data};
  if (op.mode == RmaOp::Mode::kRead) return static_cast<int>(-fi_readmsg(from, &message, FI_COMPLETION));

  const std::uint64_t completion_flag =
      op.mode == RmaOp::Mode::kDeliveredWrite ? FI_DELIVERY_COMPLETE : write_flags_;
  ssize_t result = fi_writemsg(from, &message, FI_COMPLETION | FI_REMOTE_CQ_DATA | completion_flag);
  if (result == -FI_EBADFLAGS) {  // cxi accepts completion data only in fi_writedata()
    result = fi_writedata(from, local[0].iov_base, op.bytes, descriptors[0], op.cq_data, op.peer,
                          remote[0].addr, remote[0].key, &op.context);
  }
  return static_cast<int>(-result);
}

std::span<const Completion> Endpoints::poll() {
  completions_.clear();
  std::array<fi_cq_data_entry, 16> entries;
  const ssize_t count = fi_cq_read(cq_.get(), entries.data(), entries.size());
  if (count == -FI_EAVAIL) {
    read_failure();
  } else if (count != -FI_EAGAIN) {
    if (count < 0) check(count, "read the completions of " + provider_.text());
    for (const fi_cq_data_entry& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
      if ((entry.flags & FI_REMOTE_WRITE) == 0) {
        completions_.push_back({static_cast<RmaOp*>(entry.op_context)});
      } else if ((entry.flags & FI_REMOTE_CQ_DATA) != 0) {
        completions_.push_back({nullptr, static_cast<std::uint32_t>(entry.data)});
      }
    }
  }
  return completions_;
}

void Endpoints::read_failure() {
  fi_cq_err_entry failure{};
  if (fi_cq_readerr(cq_.get(), &failure, 0) != 1) return;
  const int code = std::abs(failure.err);
  std::string error = library().strerror(code);
  if (failure.prov_errno != 0 && std::abs(failure.prov_errno) != code) {
    std::array<char, 256> buffer{};
    const char* detail =
        fi_cq_strerror(cq_.get(), failure.prov_errno, failure.err_data, buffer.data(), buffer.size());
    error +=
        fmt::format(" (provider error {}: {})", failure.prov_errno, detail != nullptr ? detail : "unknown");
  }

  const bool incoming = (failure.flags & FI_REMOTE_WRITE) != 0;
  if (!incoming && failure.op_context != nullptr)
    return completions_.push_back({.op = static_cast<RmaOp*>(failure.op_context), .error = error});
  const std::string message = fmt::format("{} on {} has failed: {}", provider_.name(), text_of(info_), error);
  // The end of one connection, in the middle of a write. If the writer is alive, it reports that.
  if (code == FI_ECANCELED || (incoming && provider_.is_tcp()))
    return write_log(LogLevel::kInfo, LogSubsystem::kInit, "a peer's write to " + message);
  throw Error(ncclSystemError, message);
}

void Endpoints::check_events() {
  std::uint32_t event = 0;
  fi_eq_entry entry{};
  fi_eq_err_entry failure{};
  if (fi_eq_read(eq_.get(), &event, &entry, sizeof entry, 0) != -FI_EAVAIL ||
      fi_eq_readerr(eq_.get(), &failure, 0) < 0)
    return;
  fail(ncclSystemError, "{} on {} has failed: {} (provider error {})", provider_.name(), text_of(info_),
       library().strerror(std::abs(failure.err)), failure.prov_errno);
}

}  // namespace tutti::ofi
