// Launches. A kernel is identified by its registered name, and its algorithm runs on the CPU.

#include <map>
#include <mutex>
#include <string>

#include "algorithms/epilogue/local.hpp"
#include "algorithms/link_test.hpp"
#include "algorithms/p2p/signal.hpp"
#include "algorithms/quantized/all_reduce.hpp"
#include "algorithms/tile_wait.hpp"
#include "algorithms/variants.hpp"
#include "harness/platform.hpp"
#include "hip_stand_in/context.hpp"
#include "kernels/dispatch_fusion.hpp"
#include "kernels/dispatch_norm.hpp"

namespace tutti::stand_in {
namespace {

using Body = std::function<void(BlockContext&)>;

struct Kernels {
  std::mutex mutex;
  std::map<const void*, std::string> names;
};

Kernels& kernels() {
  static auto* all = new Kernels;
  return *all;
}

template <class Argument>
Argument argument(void** arguments, int index) {
  return *static_cast<const Argument*>(arguments[index]);
}

/// For the kernels that take a DeviceComm and a work descriptor.
template <class Descriptor, class Run>
Body with_descriptor(void** arguments, Run run) {
  return [run, comm = argument<DeviceComm>(arguments, 0),
          descriptor = argument<Descriptor>(arguments, 1)](BlockContext& ctx) { run(ctx, comm, descriptor); };
}

/// `zero_copy` says that the kernel also contains the zero-copy path. An AllReduceNorm starts with a Work
/// too.
Body collective(void** arguments, bool zero_copy) {
  return with_descriptor<Work>(arguments, [zero_copy](BlockContext& ctx, const DeviceComm& comm, Work work) {
    if (work.variant == Variant::kOneShotWord)
      work.variant = Variant::kOneShotPacket;  // kOneShotWord needs a thread for each word
    if (!work.offers_zero_copy) tracing::start(ctx, comm);
    if (work.offers_zero_copy && zero_copy) run_zero_copy(ctx, comm, work);
    end_call(ctx, comm, work, run_any_call(ctx, comm, work));
    tracing::finish(ctx, comm);
  });
}

/// Empty for an unknown kernel.
Body body_of(const std::string& name, void** arguments) {
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (has("tutti_empty")) return [](BlockContext&) {};
  if (has("tutti_clock")) {
    return [to = argument<std::uint64_t*>(arguments, 0)](BlockContext& ctx) {
      ctx.store_word(to, BlockContext::clock());
    };
  }
  if (has("increment_words")) {
    return [words = argument<std::uint32_t*>(arguments, 0)](BlockContext&) {
      for (std::size_t i = 0; i < harness::kIncremented; ++i) ++words[i];
    };
  }
  if (has("tutti_zero_copy")) return with_descriptor<Work>(arguments, run_zero_copy<BlockContext>);
  if (has("4WorkE") || has("tutti_word_rms_norm")) return collective(arguments, has("tutti_specialized"));
  if (has("tutti_routed_fusion")) return with_descriptor<Fusion>(arguments, run_routed_fusion<BlockContext>);
  if (has("6FusionE")) return with_descriptor<Fusion>(arguments, run_fusion<BlockContext>);
  if (has("tutti_send_recv_pair"))
    return with_descriptor<TransferPairs>(arguments, run_transfer_pairs<BlockContext>);
  if (has("tutti_signal")) return with_descriptor<Signal>(arguments, run_signal<BlockContext>);
  if (has("tutti_tile_wait")) return with_descriptor<TileWait>(arguments, run_tile_wait<BlockContext>);
  if (has("tutti_transfer")) {
    return with_descriptor<Transfers>(arguments,
                                      [](BlockContext& ctx, const DeviceComm& comm, const Transfers& all) {
                                        ProgressTable table;
                                        run_transfers(ctx, comm, all, table);
                                      });
  }
  if (has("tutti_epilogue")) return with_descriptor<Epilogue>(arguments, run_epilogue<BlockContext>);
  if (has("13AllReduceNormE"))
    return with_descriptor<AllReduceNorm>(arguments, run_all_reduce_norm<BlockContext>);
  if (has("tutti_quantized"))
    return with_descriptor<QuantizedAllReduce>(arguments, run_quantized<BlockContext>);
  if (has("tutti_link_test"))
    return with_descriptor<LinkTest>(
        arguments, [](BlockContext& ctx, auto&, const LinkTest& test) { run_link_test(ctx, test); });
  return {};
}

/// The part of a kernel that needs the results of other blocks, and here runs after all of them. Mostly
/// empty.
Body second_half_of(const std::string& name, void** arguments) {
  if (name.find("tutti_word_rms_norm") == std::string::npos) return {};
  return with_descriptor<AllReduceNorm>(
      arguments, [](BlockContext& ctx, const DeviceComm& comm, const AllReduceNorm& fused) {
        run_epilogue(ctx, comm, fused.norm);
      });
}

/// The number of blocks that run at once. Further blocks wait for one to finish.
constexpr std::uint32_t kResidentBlocks = 4 * kComputeUnits;

void run_grid(int gpu, std::uint32_t blocks, const Body& body) {
  std::atomic<std::uint32_t> started = 0;
  const auto serve = [&] {
    for (std::uint32_t block = started++; block < blocks; block = started++) {
      BlockContext ctx(gpu, block, blocks);
      body(ctx);
    }
  };
  std::vector<std::jthread> others;
  for (std::uint32_t i = 1; i < std::min(blocks, kResidentBlocks); ++i) others.emplace_back(serve);
  serve();
}

}  // namespace
}  // namespace tutti::stand_in

using namespace tutti::stand_in;

// What clang's code calls when a library with kernels is loaded and unloaded.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" void* __hipRegisterFatBinary(void* binary) { return binary; }
extern "C" void __hipUnregisterFatBinary(void* /*binary*/) {}
extern "C" void __hipRegisterFunction(void* /*binary*/, const void* kernel, const char* name, ...) {
  const std::scoped_lock lock(kernels().mutex);
  kernels().names[kernel] = name;
}
// NOLINTEND(bugprone-reserved-identifier)

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel) {
  touch_gpu();
  *attributes = {};
  const std::scoped_lock lock(kernels().mutex);
  return kernels().names.contains(kernel) ? hipSuccess : failure(hipErrorInvalidDeviceFunction);
}

/// As in HIP, it runs on the stream's GPU, whichever is current.
hipError_t hipExtLaunchKernel(const void* kernel, dim3 blocks, dim3 /*threads*/, void** arguments,
                              std::size_t /*shared*/, hipStream_t stream, hipEvent_t /*start*/,
                              hipEvent_t stop, int /*flags*/) {
  std::unique_lock lock(kernels().mutex);
  const Body body = body_of(kernels().names[kernel], arguments);
  const Body second_half = second_half_of(kernels().names[kernel], arguments);
  lock.unlock();
  if (!body) return failure(hipErrorInvalidDeviceFunction);
  const auto run = [gpu = gpu_of(stream), blocks, body, second_half] {
    run_grid(gpu, blocks.x, body);
    if (second_half) run_grid(gpu, blocks.x, second_half);
  };
  return enqueue(stream, run, stop);
}

hipError_t hipLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                           std::size_t shared, hipStream_t stream) {
  return hipExtLaunchKernel(kernel, blocks, threads, arguments, shared, stream, nullptr, nullptr, 0);
}
