// Stands in for libfabric.so.1, and makes the real one as awkward as its manual allows. Posts are refused
// with FI_EAGAIN, writes are held back and overtake each other, and completions come late and in any order.
//
// It suits tcp and net. MOODY_FABRIC_LOSES=N fails the N-th write of the process. At exit it prints what
// it has done.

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

struct Tally {
  ~Tally() {
    if (writes != 0)
      std::printf("moody fabric: %ld writes, %ld refused, %ld completions delayed\n", writes.load(),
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

/// A domain, with its one queue and its endpoints. Each object's table of calls is swapped for a copy
/// here.
struct Mood {
  fi_ops_domain domain_calls, real_domain_calls;
  fi_ops_cq queue_calls, real_queue_calls;
  fi_ops_rma rma_calls, real_rma_calls;
  std::vector<HeldWrite> held;
  std::vector<fi_cq_data_entry> late;
};

std::mutex mutex;
auto& moods = *new std::map<const void*, std::shared_ptr<Mood>>;  // by any of its objects
auto& fabrics = *new std::map<const void*, std::pair<fi_ops_fabric, fi_ops_fabric>>;

std::shared_ptr<Mood> mood_of(const void* object) {
  const std::scoped_lock lock(mutex);
  return moods.at(object);
}

void adopt(const void* object, std::shared_ptr<Mood> mood) {
  const std::scoped_lock lock(mutex);
  moods[object] = std::move(mood);
}

ssize_t write(fid_ep* endpoint, const fi_msg_rma* message, std::uint64_t flags) {
  if (one_in(4)) {
    ++totals.refused;
    return -FI_EAGAIN;
  }
  static const char* const lost = std::getenv("MOODY_FABRIC_LOSES");
  if (++totals.writes == (lost != nullptr ? std::strtol(lost, nullptr, 10) : 0)) return -FI_ECONNRESET;
  mood_of(endpoint)->held.push_back({endpoint,
                                     *message,
                                     {message->msg_iov, message->msg_iov + message->iov_count},
                                     std::vector<void*>(message->desc, message->desc + message->iov_count),
                                     {message->rma_iov, message->rma_iov + message->rma_iov_count},
                                     flags});
  return 0;
}

ssize_t read_queue(fid_cq* queue, void* entries, std::size_t /*count*/) {
  const auto mood = mood_of(queue);
  std::erase_if(mood->held, [&](HeldWrite& held) {
    held.message.msg_iov = held.local.data();
    held.message.desc = held.descriptors.data();
    held.message.rma_iov = held.remote.data();
    return one_in(2) && mood->real_rma_calls.writemsg(held.endpoint, &held.message, held.flags) == 0;
  });

  fi_cq_data_entry entry{};
  ssize_t result = 0;
  while ((result = mood->real_queue_calls.read(queue, &entry, 1)) == 1) mood->late.push_back(entry);
  if (result != -FI_EAGAIN) return result;
  for (auto late = mood->late.begin(); late != mood->late.end(); ++late, ++totals.delayed) {
    if (!one_in(3)) continue;
    *static_cast<fi_cq_data_entry*>(entries) = *late;
    mood->late.erase(late);
    return 1;
  }
  return -FI_EAGAIN;
}

int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context) {
  const auto mood = mood_of(domain);
  if (const int result = mood->real_domain_calls.cq_open(domain, attributes, queue, context)) return result;
  mood->queue_calls = mood->real_queue_calls = *(*queue)->ops;
  mood->queue_calls.read = read_queue;
  (*queue)->ops = &mood->queue_calls;
  adopt(*queue, mood);
  return 0;
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
  const auto mood = mood_of(domain);
  if (const int result = mood->real_domain_calls.endpoint(domain, info, endpoint, context)) return result;
  if (info->ep_attr->type != FI_EP_RDM) return 0;  // one that the provider opens for itself
  mood->rma_calls = mood->real_rma_calls = *(*endpoint)->rma;
  mood->rma_calls.writemsg = write;
  (*endpoint)->rma = &mood->rma_calls;
  adopt(*endpoint, mood);
  return 0;
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  std::unique_lock lock(mutex);
  const auto open = fabrics.at(fabric).first.domain;
  lock.unlock();
  if (const int result = open(fabric, info, domain, context)) return result;
  const auto mood = std::make_shared<Mood>();
  mood->domain_calls = mood->real_domain_calls = *(*domain)->ops;
  mood->domain_calls.cq_open = open_queue;
  mood->domain_calls.endpoint = open_endpoint;
  (*domain)->ops = &mood->domain_calls;
  adopt(*domain, mood);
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
