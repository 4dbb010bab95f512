// Wraps libfabric.so.1 and behaves as badly as its manual allows: posts are refused with FI_EAGAIN, writes
// are delayed and reordered, and completions come late and in any order. It can also imitate an RDMA
// provider, with that provider's rules, between ranks of one process (flaky_fabric.hpp).
//
// It works with the tcp and net providers. FLAKY_FABRIC_LOSES=N fails the process's writes from the N-th on.
// At exit it prints its counters.

#include "flaky_fabric.hpp"

#include <dlfcn.h>
#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace flaky_fabric {

Controls& controls() {
  static Controls instance;
  return instance;
}

namespace {

template <class Function>
Function* real(const char* name) {
  static void* const library = dlopen(REAL_FABRIC, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

bool one_in(unsigned odds) {
  thread_local std::minstd_rand random(1);
  return random() / 16 % odds == 0;
}

int break_rule(const char* rule, int error) {
  std::printf("flaky fabric: %s\n", rule);
  ++controls().broken_rules;
  return -error;
}

struct Counters {
  ~Counters() {
    if (writes != 0)
      std::printf("flaky fabric: %ld writes, %ld refused, %ld completions delayed\n", writes.load(),
                  refused.load(), delayed.load());
  }
  std::atomic<long> writes;
  std::atomic<long> refused;
  std::atomic<long> delayed;
} totals;

struct HeldWrite {
  fid_ep* endpoint;
  fi_msg_rma message;
  std::vector<iovec> local;
  std::vector<void*> descriptors;
  std::vector<fi_rma_iov> remote;
  std::uint64_t flags;
};

/// A table of operations that replaces an object's own.
template <class Calls>
struct Patch {
  Calls real{};
  Calls patched{};

  Calls& install(Calls*& table) {
    patched = real = *table;
    table = &patched;
    return patched;
  }
};

/// The state of a domain, with its one completion queue and one address vector, and its endpoints.
struct DomainState {
  Imitation imitation = Imitation::kNone;
  Patch<fi_ops_domain> domain;
  Patch<fi_ops_mr> regions;
  Patch<fi_ops_cq> queue;
  Patch<fi_ops_av> vector;
  Patch<fi_ops_rma> rma;
  Patch<fi_ops_ep> endpoint;
  Patch<fi_ops> endpoint_object;
  Patch<fi_ops> region_object;
  std::vector<HeldWrite> held;
  std::vector<fi_cq_data_entry> late;
  bool has_error = false;

  // For the imitations, which have one endpoint.
  in_port_t port = 0;
  std::map<fi_addr_t, in_port_t> peers;  ///< needs `mutex`
  bool has_event_queue = false;
  bool permits_shared_memory = true;
  std::set<const fid*> bound_regions;
};

std::mutex mutex;
// By each object of the domain.
auto& domain_states = *new std::map<const void*, std::shared_ptr<DomainState>>;
auto& states_by_port = *new std::map<in_port_t, std::shared_ptr<DomainState>>;
auto& fabrics = *new std::map<const void*, Patch<fi_ops_fabric>>;
auto& event_queues = *new std::map<const void*, Patch<fi_ops_eq>>;
fi_info* carrier = nullptr;  ///< the TCP provider under the imitations

std::shared_ptr<DomainState> state_of(const void* object) {
  const std::scoped_lock lock(mutex);
  return domain_states.at(object);
}

void set_state(const void* object, std::shared_ptr<DomainState> state) {
  const std::scoped_lock lock(mutex);
  domain_states[object] = std::move(state);
}

Imitation imitation_of(const fi_fabric_attr& attributes) {
  const std::string_view name = attributes.prov_name;
  if (name == "efa") return Imitation::kEfa;
  if (name == "cxi") return Imitation::kCxi;
  return name == "verbs;ofi_rxm" && attributes.name == std::string_view("imitation") ? Imitation::kVerbs
                                                                                     : Imitation::kNone;
}

// ---- Operations ----

bool is_known_to_target(const DomainState& state, fi_addr_t target) {
  const std::scoped_lock lock(mutex);
  const auto& known = states_by_port.at(state.peers.at(target))->peers;
  return std::ranges::any_of(known, [&](const auto& entry) { return entry.second == state.port; });
}

ssize_t hold_write(fid_ep* endpoint, const fi_msg_rma& message, std::uint64_t flags) {
  if (one_in(4)) {
    ++totals.refused;
    return -FI_EAGAIN;
  }
  static const char* const lost = std::getenv("FLAKY_FABRIC_LOSES");
  ++totals.writes;
  if (lost != nullptr && totals.writes >= std::strtol(lost, nullptr, 10)) return -FI_ECONNRESET;
  if (controls().lost_mask != 0 && (message.data & controls().lost_mask) == controls().lost_data)
    return -FI_EIO;

  const auto state = state_of(endpoint);
  if (state->imitation != Imitation::kNone && controls().rdma_is_dead) return 0;
  if (state->imitation == Imitation::kEfa && !is_known_to_target(*state, message.addr))
    return break_rule("efa needs the writer in the target's address vector", FI_EHOSTUNREACH);
  state->held.push_back({endpoint,
                         message,
                         {message.msg_iov, message.msg_iov + message.iov_count},
                         std::vector<void*>(message.desc, message.desc + message.iov_count),
                         {message.rma_iov, message.rma_iov + message.rma_iov_count},
                         flags});
  return 0;
}

ssize_t write(fid_ep* endpoint, const fi_msg_rma* message, std::uint64_t flags) {
  if (state_of(endpoint)->imitation == Imitation::kCxi && (flags & FI_REMOTE_CQ_DATA) != 0)
    return -FI_EBADFLAGS;
  return hold_write(endpoint, *message, flags);
}

ssize_t write_data(fid_ep* endpoint, const void* buffer, std::size_t bytes, void* descriptor,
                   std::uint64_t data, fi_addr_t target, std::uint64_t address, std::uint64_t key,
                   void* context) {
  const char* enabled = std::getenv("FI_CXI_ENABLE_WRITEDATA");
  if (enabled == nullptr || *enabled == '0')
    return break_rule("cxi needs FI_CXI_ENABLE_WRITEDATA", FI_ENOSYS);
  const iovec local{const_cast<void*>(buffer), bytes};
  const fi_rma_iov remote{address, bytes, key};
  return hold_write(endpoint, {&local, &descriptor, 1, target, &remote, 1, context, data},
                    FI_COMPLETION | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE);
}

ssize_t read(fid_ep* endpoint, const fi_msg_rma* message, std::uint64_t flags) {
  const auto state = state_of(endpoint);
  if (state->imitation == Imitation::kEfa && state->permits_shared_memory)
    return break_rule("efa reads its own memory without the NIC", FI_EINVAL);
  return state->rma.real.readmsg(endpoint, message, flags);
}

// ---- Queues ----

ssize_t read_queue(fid_cq* queue, void* entries, std::size_t /*count*/) {
  const auto state = state_of(queue);
  state->has_error = state->has_error || controls().queue_fails.exchange(false);
  if (state->has_error) return -FI_EAVAIL;
  std::erase_if(state->held, [&](HeldWrite& held) {
    held.message.msg_iov = held.local.data();
    held.message.desc = held.descriptors.data();
    held.message.rma_iov = held.remote.data();
    return one_in(2) && state->rma.real.writemsg(held.endpoint, &held.message, held.flags) == 0;
  });

  fi_cq_data_entry entry{};
  ssize_t result = 0;
  while ((result = state->queue.real.read(queue, &entry, 1)) == 1) state->late.push_back(entry);
  if (result != -FI_EAGAIN) return result;
  for (auto late = state->late.begin(); late != state->late.end(); ++late, ++totals.delayed) {
    if (!one_in(3)) continue;
    *static_cast<fi_cq_data_entry*>(entries) = *late;
    state->late.erase(late);
    return 1;
  }
  return -FI_EAGAIN;
}

ssize_t read_queue_error(fid_cq* queue, fi_cq_err_entry* entry, std::uint64_t flags) {
  const auto state = state_of(queue);
  if (!std::exchange(state->has_error, false)) return state->queue.real.readerr(queue, entry, flags);
  *entry = {.err = FI_EIO, .prov_errno = 12};
  return 1;
}

int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context) {
  const auto state = state_of(domain);
  if (const int result = state->domain.real.cq_open(domain, attributes, queue, context)) return result;
  fi_ops_cq& calls = state->queue.install((*queue)->ops);
  calls.read = read_queue;
  calls.readerr = read_queue_error;
  set_state(*queue, state);
  return 0;
}

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** queue, void* context) {
  std::unique_lock lock(mutex);
  const auto open = fabrics.at(fabric).real.eq_open;
  lock.unlock();
  if (const int result = open(fabric, attributes, queue, context)) return result;
  if (attributes->wait_obj != FI_WAIT_NONE || controls().imitation == Imitation::kNone) return 0;
  lock.lock();
  fi_ops_eq& calls = event_queues[*queue].install((*queue)->ops);
  calls.read = [](fid_eq*, std::uint32_t*, void*, std::size_t, std::uint64_t) -> ssize_t {
    return controls().event_fails.exchange(false) ? -FI_EAVAIL : -FI_EAGAIN;
  };
  calls.readerr = [](fid_eq*, fi_eq_err_entry* entry, std::uint64_t) -> ssize_t {
    *entry = {.err = FI_EIO, .prov_errno = 13};
    return sizeof *entry;
  };
  return 0;
}

// ---- Addresses and regions ----

int insert_address(fid_av* vector, const void* name, std::size_t count, fi_addr_t* address,
                   std::uint64_t flags, void* context) {
  const auto state = state_of(vector);
  const int result = state->vector.real.insert(vector, name, count, address, flags, context);
  sockaddr_in peer{};
  std::memcpy(&peer, name, sizeof peer);
  const std::scoped_lock lock(mutex);
  state->peers[*address] = peer.sin_port;
  return result;
}

int open_vector(fid_domain* domain, fi_av_attr* attributes, fid_av** vector, void* context) {
  const auto state = state_of(domain);
  if (const int result = state->domain.real.av_open(domain, attributes, vector, context)) return result;
  state->vector.install((*vector)->ops).insert = insert_address;
  set_state(*vector, state);
  return 0;
}

int register_region(fid* domain, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** region) {
  const auto state = state_of(domain);
  fi_mr_attr on_host = *attributes;
  on_host.iface = FI_HMEM_SYSTEM;
  if (const int result = state->regions.real.regattr(domain, &on_host, flags, region)) return result;
  if (state->imitation != Imitation::kCxi) return 0;
  set_state(*region, state);
  fi_ops& calls = state->region_object.install((*region)->fid.ops);
  calls.bind = [](fid* self, fid*, std::uint64_t) {
    state_of(self)->bound_regions.insert(self);
    return 0;
  };
  calls.control = [](fid* self, int, void*) {
    return state_of(self)->bound_regions.contains(self)
               ? 0
               : break_rule("cxi enables only a bound region", FI_EINVAL);
  };
  calls.close = [](fid* self) {
    const auto owner = state_of(self);
    if (owner->bound_regions.erase(self) == 0) break_rule("cxi needs regions to be bound", FI_EINVAL);
    return owner->region_object.real.close(self);
  };
  return 0;
}

// ---- Endpoints ----

int bind_endpoint(fid* endpoint, fid* object, std::uint64_t flags) {
  const auto state = state_of(endpoint);
  state->has_event_queue = state->has_event_queue || object->fclass == FI_CLASS_EQ;
  return state->endpoint_object.real.bind(endpoint, object, flags);
}

int control_endpoint(fid* endpoint, int command, void* argument) {
  const auto state = state_of(endpoint);
  const int result = state->endpoint_object.real.control(endpoint, command, argument);
  if (result != 0 || command != FI_ENABLE || state->imitation != Imitation::kEfa) return result;
  if (!state->has_event_queue) return break_rule("efa aborts on an error if it has no event queue", FI_ENOEQ);
  sockaddr_in name{};
  std::size_t size = sizeof name;
  fi_getname(endpoint, &name, &size);
  const std::scoped_lock lock(mutex);
  state->port = name.sin_port;
  states_by_port[name.sin_port] = state;
  return 0;
}

int set_option(fid* endpoint, int /*level*/, int option, const void* value, std::size_t /*size*/) {
  constexpr int kSharedMemoryPermitted = 11;
  if (option != kSharedMemoryPermitted) return -FI_ENOPROTOOPT;
  state_of(endpoint)->permits_shared_memory = *static_cast<const bool*>(value);
  return 0;
}

int close_endpoint(fid* endpoint) {
  const auto state = state_of(endpoint);
  if (!state->bound_regions.empty()) return break_rule("cxi closes regions before their endpoint", FI_EBUSY);
  --controls().open_endpoints;
  return state->endpoint_object.real.close(endpoint);
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
  const auto state = state_of(domain);
  const bool imitates = state->imitation != Imitation::kNone;
  if (const int result = state->domain.real.endpoint(
          domain, imitates && info->ep_attr->type == FI_EP_RDM ? carrier : info, endpoint, context))
    return result;
  if (info->ep_attr->type != FI_EP_RDM) return 0;  // internal to the provider
  ++controls().open_endpoints;
  controls().traffic_class = info->tx_attr->tclass;
  fi_ops_rma& rma = state->rma.install((*endpoint)->rma);
  rma.writemsg = write;
  rma.writedata = write_data;
  rma.readmsg = read;
  fi_ops& object = state->endpoint_object.install((*endpoint)->fid.ops);
  object.bind = bind_endpoint;
  object.control = control_endpoint;
  object.close = close_endpoint;
  state->endpoint.install((*endpoint)->ops).setopt = set_option;
  set_state(*endpoint, state);
  return 0;
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  const Imitation imitation = imitation_of(*info->fabric_attr);
  if (imitation != Imitation::kNone && controls().rdma_open_fails) return -FI_ENODEV;
  std::unique_lock lock(mutex);
  const auto open = fabrics.at(fabric).real.domain;
  lock.unlock();
  if (const int result = open(fabric, imitation != Imitation::kNone ? carrier : info, domain, context))
    return result;
  const auto state = std::make_shared<DomainState>();
  state->imitation = imitation;
  fi_ops_domain& calls = state->domain.install((*domain)->ops);
  calls.cq_open = open_queue;
  calls.endpoint = open_endpoint;
  if (imitation != Imitation::kNone) {
    calls.av_open = open_vector;
    state->regions.install((*domain)->mr).regattr = register_region;
  }
  set_state(*domain, state);
  return 0;
}

// ---- The list of providers ----

bool can_carry(const fi_info& info) {
  const std::string_view name = info.fabric_attr->prov_name;
  return (name == "net" || name == "tcp") && info.addr_format == FI_SOCKADDR_IN &&
         info.domain_attr->name != std::string_view("lo");
}

/// Puts the imitated provider, on two NICs, before `list`.
void add_imitations(fi_info*& list, bool device_memory) {
  const std::scoped_lock lock(mutex);
  for (const fi_info* info = list; info != nullptr && carrier == nullptr; info = info->next) {
    if (can_carry(*info)) carrier = fi_dupinfo(info);
  }
  if (carrier == nullptr) return;
  const auto rename = [](char*& field, const char* name) {
    std::free(field);  // NOLINT(*-no-malloc): libfabric frees it
    field = strdup(name);
  };
  constexpr std::array kNames{"", "verbs;ofi_rxm", "efa", "cxi"};  // by Imitation
  const Imitation imitation = controls().imitation;
  for (const char* nic : {"nic1", "nic0"}) {
    fi_info* info = fi_dupinfo(carrier);
    rename(info->fabric_attr->prov_name, kNames.at(static_cast<std::size_t>(imitation)));
    rename(info->fabric_attr->name, imitation == Imitation::kEfa ? "efa-direct" : "imitation");
    rename(info->domain_attr->name, nic);
    if (info->nic != nullptr) fi_close(&std::exchange(info->nic, nullptr)->fid);
    if (imitation == Imitation::kCxi) info->domain_attr->mr_mode |= FI_MR_ENDPOINT;
    if (device_memory) info->caps |= FI_HMEM;
    info->next = std::exchange(list, info);
  }
}

}  // namespace
}  // namespace flaky_fabric

using namespace flaky_fabric;

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  if (imitation_of(*attr) != Imitation::kNone) attr = carrier->fabric_attr;
  if (const int result = real<decltype(fi_fabric)>("fi_fabric")(attr, fabric, context)) return result;
  const std::scoped_lock lock(mutex);
  fi_ops_fabric& calls = fabrics[*fabric].install((*fabric)->ops);
  calls.domain = open_domain;
  calls.eq_open = open_event_queue;
  return 0;
}

int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
               const fi_info* hints, fi_info** info) {
  const auto get = real<decltype(fi_getinfo)>("fi_getinfo");
  if (controls().imitation == Imitation::kNone) return get(version, node, service, flags, hints, info);

  if (controls().imitation == Imitation::kEfa && version < FI_VERSION(1, 18))
    return break_rule("efa uses RDMA on older cards only from version 1.18 of the API", FI_ENODATA);
  fi_info on_host = *hints;
  on_host.caps = (hints->caps & ~FI_HMEM) | FI_READ | FI_REMOTE_READ;
  version = std::min(version, real<decltype(fi_version)>("fi_version")());
  if (const int result = get(version, node, service, flags, &on_host, info)) return result;
  add_imitations(*info, (hints->caps & FI_HMEM) != 0);
  return 0;
}

std::uint32_t fi_version() {
  return controls().imitation != Imitation::kNone ? FI_VERSION(2, 5)
                                                  : real<decltype(fi_version)>("fi_version")();
}
fi_info* fi_dupinfo(const fi_info* info) { return real<decltype(fi_dupinfo)>("fi_dupinfo")(info); }
void fi_freeinfo(fi_info* info) { real<decltype(fi_freeinfo)>("fi_freeinfo")(info); }
const char* fi_strerror(int errnum) { return real<decltype(fi_strerror)>("fi_strerror")(errnum); }
