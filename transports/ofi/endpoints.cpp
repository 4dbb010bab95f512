#include "ofi/endpoints.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>

#include "ofi/library.hpp"
#include "support/error.hpp"
#include "support/process.hpp"

namespace tutti::ofi {
namespace {

template <class Object, class Open>
Handle<Object> open(std::string_view action, Open call) {
  Object* object = nullptr;
  check(call(&object), action);
  return Handle<Object>(object);
}

}  // namespace

// TCP delivers in order, so one kDeliveredWrite confirms all earlier writes, which need no acknowledgement.
Endpoints::Endpoints(const Provider& provider, std::size_t cq_size)
    : provider_(provider), write_flags_(provider.is_tcp() ? FI_INJECT_COMPLETE : FI_TRANSMIT_COMPLETE) {
  const SignalHandlerGuard signal_guard;
  fi_info* info = provider.info.get();
  const std::string action = fmt::format("open {} on {}", provider.name(), provider.domain());
  fi_av_attr av_attr{.type = info->domain_attr->av_type};
  fi_cq_attr cq_attr{.size = cq_size, .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_NONE};

  fabric_ =
      open<fid_fabric>(action, [&](auto out) { return library().fabric(info->fabric_attr, out, nullptr); });
  domain_ = open<fid_domain>(action, [&](auto out) { return fi_domain(fabric_.get(), info, out, nullptr); });
  av_ = open<fid_av>(action, [&](auto out) { return fi_av_open(domain_.get(), &av_attr, out, nullptr); });
  cq_ = open<fid_cq>(action, [&](auto out) { return fi_cq_open(domain_.get(), &cq_attr, out, nullptr); });
  const bool two_endpoints = provider.is_plain_tcp() && (info->domain_attr->mr_mode & FI_MR_ENDPOINT) == 0;
  for (int endpoint_id = 0; endpoint_id < (two_endpoints ? 2 : 1); ++endpoint_id) {
    const Handle<fid_ep>& opened = handles_.emplace_back(
        open<fid_ep>(action, [&](auto out) { return fi_endpoint(domain_.get(), info, out, nullptr); }));
    check(fi_ep_bind(opened.get(), &av_->fid, 0), action);
    check(fi_ep_bind(opened.get(), &cq_->fid, FI_TRANSMIT | FI_RECV), action);
    check(fi_enable(opened.get()), action);
  }
}

EndpointName Endpoints::name(EndpointId endpoint_id) const {
  EndpointName name{};
  std::size_t size = name.size();
  check(fi_getname(&endpoint(endpoint_id)->fid, name.data(), &size), "read the endpoint's address");
  return name;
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
  return {std::move(region), remote};
}

Region Endpoints::register_staging(std::span<std::byte> memory, backend::HmemInterface hmem, int device) {
  fi_mr_attr mr_attr{.access = FI_WRITE | FI_REMOTE_WRITE | FI_READ | FI_REMOTE_READ};
  if (hmem != backend::HmemInterface::kNone)
    mr_attr.iface = hmem == backend::HmemInterface::kCuda ? FI_HMEM_CUDA : FI_HMEM_ROCR;
  if (hmem == backend::HmemInterface::kCuda) mr_attr.device.cuda = device;
  const Registration& registration = regions_.emplace_back(register_memory(
      memory, mr_attr,
      fmt::format("register {} bytes with {} (see ulimit -l)", memory.size(), provider_.name())));
  return {memory.data(), fi_mr_desc(registration.region.get()), registration.remote};
}

Registration Endpoints::register_output(std::span<std::byte> memory) {
  return register_memory(memory, {.access = FI_REMOTE_WRITE}, "register a call's output with the fabric");
}

fi_addr_t Endpoints::insert_address(const EndpointName& name) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  const int inserted = fi_av_insert(av_.get(), name.data(), 1, &address, 0, nullptr);
  check(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "look up a peer on the fabric");
  return address;
}

int Endpoints::post(RmaOp& op) {
  fid_ep* const from = endpoint(op.endpoint_id);
  std::array<iovec, 2> local{{{op.local->base + op.local_offset, op.bytes},
                              {const_cast<std::byte*>(op.tail.data()), op.tail.size()}}};
  std::array<void*, 2> descriptors{op.local->descriptor};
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
    fi_cq_err_entry failure{};
    if (fi_cq_readerr(cq_.get(), &failure, 0) != 1) return {};
    const int error = std::abs(failure.err);
    if ((failure.flags & FI_REMOTE_WRITE) != 0) {
      if (error != FI_ECANCELED && !provider_.is_tcp())
        check(-error, "take a peer's write");  // on TCP the error only means that the peer has left
    } else if (failure.op_context != nullptr) {
      completions_.push_back({static_cast<RmaOp*>(failure.op_context), 0, error});
    }
  } else if (count != -FI_EAGAIN) {
    check(count, "read the fabric's completions");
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

}  // namespace tutti::ofi
