// Wraps libfabric.so.1 and behaves as badly as its manual allows: posts are refused with FI_EAGAIN, writes
// are delayed and reordered, and completions come late and in any order.
//
// It works with the tcp and net providers. FLAKY_FABRIC_LOSES=N fails the N-th write of the process. At exit
// it prints its counters.

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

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

/// The state of a domain, its one completion queue and its endpoints. Each object's table of operations is
/// replaced by a patched copy that lives here.
struct DomainState {
  fi_ops_domain domain_calls, real_domain_calls;
  fi_ops_cq queue_calls, real_queue_calls;
  fi_ops_rma rma_calls, real_rma_calls;
  std::vector<HeldWrite> held;
  std::vector<fi_cq_data_entry> late;
};

std::mutex mutex;
// By domain, queue or endpoint.
auto& domain_states = *new std::map<const void*, std::shared_ptr<DomainState>>;
auto& fabrics = *new std::map<const void*, std::pair<fi_ops_fabric, fi_ops_fabric>>;

std::shared_ptr<DomainState> state_of(const void* object) {
  const std::scoped_lock lock(mutex);
  return domain_states.at(object);
}

void set_state(const void* object, std::shared_ptr<DomainState> state) {
  const std::scoped_lock lock(mutex);
  domain_states[object] = std::move(state);
}

ssize_t write(fid_ep* endpoint, const fi_msg_rma* message, std::uint64_t flags) {
  if (one_in(4)) {
    ++totals.refused;
    return -FI_EAGAIN;
  }
  static const char* const lost = std::getenv("FLAKY_FABRIC_LOSES");
  if (++totals.writes == (lost != nullptr ? std::strtol(lost, nullptr, 10) : 0)) return -FI_ECONNRESET;
  state_of(endpoint)->held.push_back({endpoint,
                                      *message,
                                      {message->msg_iov, message->msg_iov + message->iov_count},
                                      std::vector<void*>(message->desc, message->desc + message->iov_count),
                                      {message->rma_iov, message->rma_iov + message->rma_iov_count},
                                      flags});
  return 0;
}

ssize_t read_queue(fid_cq* queue, void* entries, std::size_t /*count*/) {
  const auto state = state_of(queue);
  std::erase_if(state->held, [&](HeldWrite& held) {
    held.message.msg_iov = held.local.data();
    held.message.desc = held.descriptors.data();
    held.message.rma_iov = held.remote.data();
    return one_in(2) && state->real_rma_calls.writemsg(held.endpoint, &held.message, held.flags) == 0;
  });

  fi_cq_data_entry entry{};
  ssize_t result = 0;
  while ((result = state->real_queue_calls.read(queue, &entry, 1)) == 1) state->late.push_back(entry);
  if (result != -FI_EAGAIN) return result;
  for (auto late = state->late.begin(); late != state->late.end(); ++late, ++totals.delayed) {
    if (!one_in(3)) continue;
    *static_cast<fi_cq_data_entry*>(entries) = *late;
    state->late.erase(late);
    return 1;
  }
  return -FI_EAGAIN;
}

int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context) {
  const auto state = state_of(domain);
  if (const int result = state->real_domain_calls.cq_open(domain, attributes, queue, context)) return result;
  state->queue_calls = state->real_queue_calls = *(*queue)->ops;
  state->queue_calls.read = read_queue;
  (*queue)->ops = &state->queue_calls;
  set_state(*queue, state);
  return 0;
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
  const auto state = state_of(domain);
  if (const int result = state->real_domain_calls.endpoint(domain, info, endpoint, context)) return result;
  if (info->ep_attr->type != FI_EP_RDM) return 0;  // internal to the provider
  state->rma_calls = state->real_rma_calls = *(*endpoint)->rma;
  state->rma_calls.writemsg = write;
  (*endpoint)->rma = &state->rma_calls;
  set_state(*endpoint, state);
  return 0;
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  std::unique_lock lock(mutex);
  const auto open = fabrics.at(fabric).first.domain;
  lock.unlock();
  if (const int result = open(fabric, info, domain, context)) return result;
  const auto state = std::make_shared<DomainState>();
  state->domain_calls = state->real_domain_calls = *(*domain)->ops;
  state->domain_calls.cq_open = open_queue;
  state->domain_calls.endpoint = open_endpoint;
  (*domain)->ops = &state->domain_calls;
  set_state(*domain, state);
  return 0;
}

}  // namespace

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  if (const int result = real<decltype(fi_fabric)>("fi_fabric")(attr, fabric, context)) return result;
  const std::scoped_lock lock(mutex);
  auto& [original, copy] = fabrics[*fabric];
  copy = original = *(*fabric)->ops;
  copy.domain = open_domain;
  (*fabric)->ops = &copy;
  return 0;
}

int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
               const fi_info* hints, fi_info** info) {
  return real<decltype(fi_getinfo)>("fi_getinfo")(version, node, service, flags, hints, info);
}
std::uint32_t fi_version() { return real<decltype(fi_version)>("fi_version")(); }
fi_info* fi_dupinfo(const fi_info* info) { return real<decltype(fi_dupinfo)>("fi_dupinfo")(info); }
void fi_freeinfo(fi_info* info) { real<decltype(fi_freeinfo)>("fi_freeinfo")(info); }
const char* fi_strerror(int errnum) { return real<decltype(fi_strerror)>("fi_strerror")(errnum); }
