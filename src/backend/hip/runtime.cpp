#include "backend/runtime.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <mutex>
#include <vector>

#include "backend/hip/calls.hpp"
#include "backend/hip/kernels.hpp"
#include "backend/hip/vendor.hpp"
#include "device/common_case.hpp"
#include "support/error.hpp"
#include "support/math.hpp"

namespace tutti::backend {
namespace {

/// `release` will run with the device that is current now.
template <class Release>
Memory own(void* memory, Release release) {
  return {static_cast<std::byte*>(memory), [release, device = current_device()](std::byte* address) {
            try {
              const DeviceScope scope(device);
              const BesideCapture relaxed;
              discard(release(address));
            } catch (const Error&) {
              return;  // the runtime is gone, and the memory with it
            }
          }};
}

/// A peer may write to memory after its owner has freed it. The driver keeps pages that are mapped
/// elsewhere, but the runtime would reuse a part of a page at once. So what peers map is whole pages.
constexpr std::size_t kPageBytes = std::size_t{2} * kMiB;

using Allocator = hipError_t (*)(void**, std::size_t);

Memory allocate_with(Allocator allocate, std::size_t bytes) {
  const BesideCapture relaxed;
  void* address = nullptr;
  check(allocate(&address, bytes), fmt::format("allocate {} bytes of device memory", bytes));
  return own(address, hipFree);
}

Memory allocate_zeroed(Allocator allocate, std::size_t bytes, Stream stream) {
  const BesideCapture relaxed;
  Memory memory = allocate_with(allocate, bytes);
  {
    const auto turn = take_turn();
    check(hipMemsetAsync(memory.get(), 0, bytes, stream), "clear device memory");
  }
  check(hipStreamSynchronize(stream), "clear device memory");
  return memory;
}

hipDeviceProp_t properties() {
  hipDeviceProp_t result{};
  check(hipGetDeviceProperties(&result, current_device()), "read the device's properties");
  return result;
}

const void* kernel_of(Family family, bool traced) {
  if (family == Family::kBulk) return bulk_kernel();
  if (family == Family::kRouted) return routed_kernel();
  return family == Family::kWord && !traced ? word_kernel() : packet_kernel();
}

const void* common_kernel_of(const Work& work, int ranks) {
  const Family family = family_of(work.variant);
  if (family == Family::kWord && work.arithmetic.op == Operator::kSum)
    return common_word_sum_kernel(ranks, work.arithmetic.element);
  return common_kernel(family, ranks);
}

void launch_kernel(const void* kernel, const Endpoint& self, const void* descriptor, const Launch& how) {
  std::array<const void*, 2> arguments{&self, descriptor};
  check(hipLaunchKernel(kernel, dim3(how.grid.blocks), dim3(how.grid.lanes),
                        const_cast<void**>(arguments.data()), 0, how.stream),
        "launch a kernel", "; check that the stream belongs to the communicator's device");
}

}  // namespace

void check_device(int device) {
  int count = 0;
  check(hipGetDeviceCount(&count), "count the GPUs");
  if (device < 0 || device >= count) {
    fail(ncclInvalidArgument, "device {} does not exist: this process sees {}", device, count);
  }
}

int current_device() {
  int device = 0;
  check(hipGetDevice(&device), "find a GPU");
  return device;
}

DeviceInfo describe_device() {
  const hipDeviceProp_t device = properties();
  const std::string architecture = vendor::architecture(device);
  int kilohertz = 0;
  check(vendor::clock_rate(&kilohertz, current_device()), "read the device's clock rate");
  DeviceInfo info{.processor = Processor::kGpu,
                  .compute_units = static_cast<std::uint32_t>(device.multiProcessorCount),
                  .lanes = std::min(architecture_of(architecture).lanes, vendor::kLanes),
                  .ticks_per_second = static_cast<std::uint64_t>(kilohertz) * 1000,
                  .fnuz = architecture_of(architecture).fnuz};
  architecture.copy(info.target.data(), info.target.size() - 1);
  check(hipDeviceGetPCIBusId(info.bus_id.data(), static_cast<int>(info.bus_id.size()), current_device()),
        "read the device's bus id");
  fmt::format_to_n(info.name.data(), info.name.size() - 1, "{} ({})", static_cast<const char*>(device.name),
                   architecture);
  return info;
}

std::size_t load_kernels() {
  std::size_t stack = 0;
  std::vector kernels{word_kernel(),      packet_kernel(), bulk_kernel(),       routed_kernel(),
                      zero_copy_kernel(), fusion_kernel(), transfer_kernel(),   exchange_kernel(),
                      signal_kernel(),    bias_kernel(),   fused_norm_kernel(), layer_norm_kernel(),
                      tile_wait_kernel(), clock_kernel()};
  for (const int ranks : kCommonRanks) {
    kernels.insert(kernels.end(), {common_kernel(Family::kWord, ranks), common_kernel(Family::kPacket, ranks),
                                   common_kernel(Family::kBulk, ranks), common_fusion_kernel(ranks),
                                   common_norm_kernel(ranks)});
    for (const Element element : kCommonElements) kernels.push_back(common_word_sum_kernel(ranks, element));
  }
  for (const void* kernel : kernels) {
    hipFuncAttributes attributes{};
    if (const hipError_t result = hipFuncGetAttributes(&attributes, kernel); result != hipSuccess) {
      check(result, "load the kernels",
            fmt::format("; check that Tutti was built for {}", vendor::architecture(properties())));
    }
    stack = std::max(stack, attributes.localSizeBytes);
  }
  return stack;
}

std::optional<std::size_t> stack_limit() {
  const BesideCapture relaxed;
  std::size_t bytes = 0;
  const hipError_t result = hipDeviceGetLimit(&bytes, hipLimitStackSize);
  discard(result);
  return result == hipSuccess ? std::optional(bytes) : std::nullopt;
}

void set_stack_limit(std::size_t bytes) {
  const BesideCapture relaxed;
  check(hipDeviceSetLimit(hipLimitStackSize, bytes), fmt::format("set the stack limit to {} bytes", bytes));
}

DeviceScope::DeviceScope(int device) {
  const int current = current_device();
  if (current == device) return;
  check(hipSetDevice(device), "select the communicator's device");
  previous_ = current;
}

DeviceScope::~DeviceScope() {
  if (previous_) discard(hipSetDevice(*previous_));
}

// Streams of one priority share a few hardware queues. The highest keeps ours out of the application's.
OwnedStream create_stream() {
  int lowest = 0;
  int highest = 0;
  check(hipDeviceGetStreamPriorityRange(&lowest, &highest), "create a stream");
  Stream stream = nullptr;
  check(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, highest), "create a stream");
  return {stream, [](Stream owned) { discard(hipStreamDestroy(owned)); }};
}

bool blocks_caller(Stream /*stream*/) { return false; }
bool is_shared_default(Stream stream) { return stream == nullptr || stream == hipStreamLegacy; }
bool same_queue(Stream earlier, Stream later) { return earlier == later && later != hipStreamPerThread; }

std::uint64_t capture_id(Stream stream) {
  hipStreamCaptureStatus status{};
  unsigned long long id = 0;
  check(hipStreamGetCaptureInfo(stream, &status, &id), "use the stream");
  return status == hipStreamCaptureStatusNone ? 0 : id + 1;
}

struct Event::State {
  hipEvent_t event = nullptr;
};

Event::Event() : state_(std::make_unique<State>()) {
  check(hipEventCreateWithFlags(&state_->event, hipEventDisableTiming), "create an event");
}

Event::~Event() { discard(hipEventDestroy(state_->event)); }

void Event::record(Stream stream) { check(hipEventRecord(state_->event, stream), "record an event"); }

void Event::hold(Stream stream) const {
  check(hipStreamWaitEvent(stream, state_->event, 0), "make one stream wait for another");
}

bool Event::reached() const {
  const BesideCapture relaxed;
  const hipError_t result = hipEventQuery(state_->event);
  discard(result);
  return result == hipSuccess;
}

void Event::synchronize() const {
  const BesideCapture relaxed;
  check(hipEventSynchronize(state_->event), "wait for queued work");
}

Memory allocate_private(std::size_t bytes, Stream stream) {
  return allocate_zeroed(hipMalloc, bytes, stream);
}

Memory allocate_window(std::size_t bytes, Stream stream) {
  return allocate_zeroed(vendor::allocate_coherent, round_up(bytes, kPageBytes), stream);
}

Memory allocate_shareable(std::size_t bytes) { return allocate_with(hipMalloc, round_up(bytes, kPageBytes)); }

std::optional<Allocation> find_allocation(const std::byte* address) {
  Allocation found;
  if (vendor::describe_allocation(address, &found.base, &found.bytes, &found.id)) return found;
  return std::nullopt;
}

Memory allocate_host_visible(std::size_t bytes) {
  const BesideCapture relaxed;
  void* address = nullptr;
  check(hipHostMalloc(&address, bytes, hipHostMallocMapped | hipHostMallocPortable | hipHostMallocCoherent),
        "allocate pinned host memory");
  std::memset(address, 0, bytes);
  return own(address, hipHostFree);
}

void upload(std::byte* to, std::span<const std::byte> from, Stream stream) {
  const BesideCapture relaxed;
  {
    const auto turn = take_turn();
    copy_async(to, from.data(), from.size(), stream);
  }
  check(hipStreamSynchronize(stream), "copy to the device");
}

void enable_peer_access(int device) {
  if (device == current_device()) return;
  int possible = 0;
  check(hipDeviceCanAccessPeer(&possible, current_device(), device), "ask about peer access");
  if (possible == 0) fail(ncclSystemError, "device {} cannot access device {}", current_device(), device);
  const hipError_t result = hipDeviceEnablePeerAccess(device, 0);
  if (result == hipErrorPeerAccessAlreadyEnabled) {
    discard(result);
  } else {
    check(result, "enable peer access");
  }
}

Driver memory_driver() { return vendor::kIsAmd ? Driver::kRocr : Driver::kCuda; }

IpcHandle export_memory(std::byte* base) {
  const BesideCapture relaxed;
  hipIpcMemHandle_t handle{};
  check(hipIpcGetMemHandle(&handle, base), "export device memory", vendor::kIpcAdvice);
  return std::bit_cast<IpcHandle>(handle);
}

Memory import_memory(const IpcHandle& handle) {
  static std::mutex mutex;  // of two threads that map the same memory at once, one may be refused
  const std::scoped_lock lock(mutex);
  const BesideCapture relaxed;
  void* address = nullptr;
  check(
      hipIpcOpenMemHandle(&address, std::bit_cast<hipIpcMemHandle_t>(handle), hipIpcMemLazyEnablePeerAccess),
      "map a peer's device memory", vendor::kIpcAdvice);
  return own(address, hipIpcCloseMemHandle);
}

Memory map_host_memory(std::span<std::byte> memory) {
  check(hipHostRegister(memory.data(), memory.size(), hipHostRegisterMapped), "pin shared memory");
  void* address = nullptr;
  const hipError_t result = hipHostGetDevicePointer(&address, memory.data(), 0);
  if (result != hipSuccess) discard(hipHostUnregister(memory.data()));
  check(result, "map shared memory into the device");
  return own(address, [host = memory.data()](std::byte* /*address*/) { return hipHostUnregister(host); });
}

void launch(const Endpoint& self, const Work& work, const Launch& how) {
  if (is_common(self, work, how.grid))
    return launch_kernel(common_kernel_of(work, self.ranks()), self, &work, how);
  if (work.offers) launch_kernel(zero_copy_kernel(), self, &work, how);
  launch_kernel(kernel_of(family_of(work.variant), self.trace.tally != nullptr), self, &work, how);
}

void launch(const Endpoint& self, const Fusion& fusion, const Launch& how) {
  const bool common = is_common(self, fusion, how.grid);
  launch_kernel(common ? common_fusion_kernel(self.ranks()) : fusion_kernel(), self, &fusion, how);
}

void launch(const Endpoint& self, const Transfers& transfers, const Launch& how) {
  if (const auto exchange = as_exchange(transfers))
    return launch_kernel(exchange_kernel(), self, &*exchange, how);
  launch_kernel(transfer_kernel(), self, &transfers, how);
}

void launch(const Endpoint& self, const Signal& signal, const Launch& how) {
  launch_kernel(signal_kernel(), self, &signal, how);
}

void launch(const Endpoint& self, const Bias& bias, const Launch& how) {
  launch_kernel(bias_kernel(), self, &bias, how);
}

void launch(const Endpoint& self, const FusedNorm& fused, const Launch& how) {
  const bool common = is_common(self, fused.work, how.grid) && fused.norm.is_narrow(how.grid.lanes);
  launch_kernel(common ? common_norm_kernel(self.ranks()) : fused_norm_kernel(), self, &fused, how);
}

void launch(const Endpoint& self, const LayerNorm& norm, const Launch& how) {
  launch_kernel(layer_norm_kernel(), self, &norm, how);
}

void launch(const Endpoint& self, const TileWait& wait, const Launch& how) {
  launch_kernel(tile_wait_kernel(), self, &wait, how);
}

void stamp_time(std::uint64_t* ticks, Stream stream) {
  const auto turn = take_turn();
  void* argument = static_cast<void*>(&ticks);
  check(hipLaunchKernel(clock_kernel(), dim3(1), dim3(1), &argument, 0, stream), "read the device's clock");
}

void copy_async(std::byte* to, const std::byte* from, std::size_t bytes, Stream stream) {
  check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream), "queue a copy");
}

}  // namespace tutti::backend
