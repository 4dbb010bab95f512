// Device memory, pinned host memory, IPC and copies.

#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "hip_stand_in/runtime.hpp"
#include "support/shared_memory.hpp"

namespace tutti::stand_in {
namespace {

struct Regions {
  std::mutex mutex;
  std::multimap<const void*, std::shared_ptr<Region>, std::less<>> by_base;
  std::uint32_t made = 0;
};

Regions& regions() {
  static auto* all = new Regions;
  return *all;
}

/// What an IPC handle holds.
struct Export {
  SegmentName name;
  std::size_t bytes;
  int owner;
  unsigned flags;
  bool coherent;
  pid_t process;
};

Region& add_region(std::byte* base, std::size_t bytes, std::shared_ptr<void> storage) {
  const auto region = std::make_shared<Region>();
  const std::scoped_lock lock(regions().mutex);
  region->base = base;
  region->bytes = bytes;
  region->storage = std::move(storage);
  region->id = ++regions().made;
  regions().by_base.emplace(base, region);
  return *region;
}

hipError_t allocate(void** address, std::size_t bytes, bool on_host, unsigned flags) {
  if (const hipError_t result = check_captures(); result != hipSuccess) return result;
  const int gpu = touch_gpu();
  const auto segment = std::make_shared<Segment>(create_segment(bytes));
  *address = std::memset(segment->memory.get(), 0xcd, bytes);
  Region& region = add_region(segment->memory.get(), bytes, segment);
  if (on_host) return hipSuccess;
  region.owner = gpu;
  region.flags = flags;
  region.coherent = (flags == hipDeviceMallocUncached && machine().has_uncached_memory) ||
                    (flags == hipDeviceMallocFinegrained && machine().has_fine_grained_memory);
  return hipSuccess;
}

hipError_t release(const void* base) {
  const std::shared_ptr<Region> region = find_region(base);
  if (!region || region->base != base) return failure(hipErrorInvalidValue);
  if (const hipError_t result = check_captures(); result != hipSuccess) return result;
  touch_gpu();
  wait_for_gpu(region->importer != kHost ? region->importer : region->owner);
  const std::scoped_lock lock(regions().mutex);
  regions().by_base.erase(base);
  return hipSuccess;
}

}  // namespace

std::shared_ptr<Region> find_region(const void* address) {
  const std::scoped_lock lock(regions().mutex);
  const auto next = regions().by_base.upper_bound(address);
  if (next == regions().by_base.begin() || !std::prev(next)->second->holds(address)) return nullptr;
  return std::prev(next)->second;
}

bool is_used_by_peers(const void* address) { return find_region(address)->used_by_peers; }

}  // namespace tutti::stand_in

using namespace tutti::stand_in;

hipError_t hipMalloc(void** address, std::size_t bytes) { return allocate(address, bytes, false, 0); }

hipError_t hipExtMallocWithFlags(void** address, std::size_t bytes, unsigned flags) {
  return allocate(address, bytes, false, flags);
}

hipError_t hipHostMalloc(void** address, std::size_t bytes, unsigned flags) {
  return allocate(address, bytes, true, flags);
}

hipError_t hipHostRegister(void* address, std::size_t bytes, unsigned /*flags*/) {
  touch_gpu();
  add_region(static_cast<std::byte*>(address), bytes, nullptr);
  return hipSuccess;
}

hipError_t hipHostGetDevicePointer(void** mapped, void* address, unsigned /*flags*/) {
  *mapped = address;
  return find_region(address) ? hipSuccess : failure(hipErrorInvalidValue);
}

hipError_t hipFree(void* address) { return release(address); }
hipError_t hipHostFree(void* address) { return release(address); }
hipError_t hipHostUnregister(void* address) { return release(address); }
hipError_t hipIpcCloseMemHandle(void* address) { return release(address); }

hipError_t hipMemGetAddressRange(hipDeviceptr_t* base, std::size_t* bytes, hipDeviceptr_t address) {
  const std::shared_ptr<Region> region = find_region(address);
  if (!region) return failure(hipErrorNotFound);
  *base = region->base;
  *bytes = region->bytes;
  return hipSuccess;
}

hipError_t hipPointerGetAttribute(void* value, hipPointer_attribute attribute, hipDeviceptr_t address) {
  const std::shared_ptr<Region> region = find_region(address);
  if (!region || attribute != HIP_POINTER_ATTRIBUTE_BUFFER_ID) return failure(hipErrorInvalidValue);
  std::memcpy(value, &region->id, sizeof region->id);
  return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* address) {
  const std::shared_ptr<Region> region = find_region(address);
  *attributes = {.type = hipMemoryTypeUnregistered};
  if (!region) return hipSuccess;
  attributes->type = region->owner == kHost ? hipMemoryTypeHost : hipMemoryTypeDevice;
  attributes->device = region->owner == kHost ? 0 : ordinal_of(region->owner);
  attributes->allocationFlags = region->flags;
  return hipSuccess;
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* address) {
  const std::shared_ptr<Region> region = find_region(address);
  if (!region || region->owner == kHost || region->importer != kHost) return failure(hipErrorInvalidValue);
  const Export contents{static_cast<tutti::Segment*>(region->storage.get())->name,
                        region->bytes,
                        region->owner,
                        region->flags,
                        region->coherent,
                        getpid()};
  std::memcpy(handle, &contents, sizeof contents);
  return hipSuccess;
}

hipError_t hipIpcOpenMemHandle(void** address, hipIpcMemHandle_t handle, unsigned /*flags*/) {
  Export contents{};
  std::memcpy(static_cast<void*>(&contents), &handle, sizeof contents);
  const int gpu = touch_gpu();
  if (contents.process == getpid()) return failure(hipErrorInvalidContext);
  if (contents.owner != gpu && !machine().link(gpu, contents.owner).peer_access)
    return failure(hipErrorInvalidDevicePointer);
  const std::shared_ptr<std::byte> memory = tutti::attach_segment(contents.name);
  Region& region = add_region(memory.get(), contents.bytes, memory);
  region.owner = contents.owner;
  region.flags = contents.flags;
  region.coherent = contents.coherent;
  region.importer = gpu;
  *address = region.base;
  return hipSuccess;
}

hipError_t hipMemsetAsync(void* to, int value, std::size_t bytes, hipStream_t stream) {
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, hipMemcpyKind /*kind*/,
                          hipStream_t stream) {
  const hipError_t result = enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  const bool pageable = !find_region(to) || !find_region(from);
  return result == hipSuccess && pageable ? hipStreamSynchronize(stream) : result;
}
