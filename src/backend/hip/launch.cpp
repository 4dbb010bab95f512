// Chooses the kernel for a work descriptor, and launches it.

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "algorithms/variants.hpp"
#include "backend/hip/calls.hpp"
#include "backend/hip/dependent_launch.hpp"
#include "backend/hip/event.hpp"
#include "backend/hip/vendor.hpp"
#include "backend/runtime.hpp"
#include "kernels/hip/kernels.hpp"
#include "kernels/specialized.hpp"

namespace tutti::backend {
namespace {

const void* kernel_of(KernelFamily family) {
  if (family == KernelFamily::kSimple) return simple_kernel();
  if (family == KernelFamily::kRouted) return routed_kernel();
  if (family == KernelFamily::kLamport) return lamport_kernel();
  return family == KernelFamily::kWord ? word_kernel() : ll_kernel();
}

const void* specialized_kernel_of(const Work& work, int ranks) {
  const KernelFamily family = family_of(work.variant);
  if (family == KernelFamily::kWord && work.arithmetic.op == Operator::kSum)
    return specialized_word_sum_kernel(ranks, work.arithmetic.element);
  if (family == KernelFamily::kLamport)
    return specialized_lamport_sum_kernel(ranks, work.variant, work.arithmetic.element);
  return specialized_kernel(family, ranks);
}

const void* kernel_of(const DeviceComm& comm, const AllReduceNorm& fused, Grid grid) {
  const bool specialized = can_specialize(comm, fused.work, grid);
  const KernelFamily family = family_of(fused.work.variant);
  const Element element = fused.norm.arithmetic.element;
  if (fused.norm.kind == EpilogueKind::kLayerNorm) {
    const bool fits = fused.norm.fits_registers(grid.threads, Epilogue::depth_of(EpilogueKind::kLayerNorm));
    return specialized && fits ? specialized_layer_norm_kernel(family, comm.ranks(), element)
                               : layer_norm_kernel(family);
  }
  if (specialized && element != Element::kFloat)
    return specialized_rms_norm_kernel(family, comm.ranks(), element);
  return rms_norm_kernel(family, element);
}

std::vector<const void*> all_kernels() {
  using enum KernelFamily;
  std::vector kernels{
      word_kernel(),           ll_kernel(),        lamport_kernel(),       simple_kernel(),
      routed_kernel(),         zero_copy_kernel(), fusion_kernel(),        transfer_kernel(),
      send_recv_pair_kernel(), signal_kernel(),    tile_wait_kernel(),     link_test_kernel(),
      empty_kernel(),          clock_kernel(),     routed_fusion_kernel(), quantized_kernel()};
  for (const EpilogueKind kind : {EpilogueKind::kLayerNorm, EpilogueKind::kRmsNorm, EpilogueKind::kBias})
    kernels.push_back(epilogue_kernel(kind));
  for (const KernelFamily family : {kLamport, kSimple}) {
    kernels.push_back(layer_norm_kernel(family));
    for (const Element element : kSpecializedElements) kernels.push_back(rms_norm_kernel(family, element));
  }
  for (const int ranks : kSpecializedRanks) {
    kernels.push_back(specialized_fusion_kernel(ranks));
    for (const KernelFamily family : {kWord, kLl, kSimple})
      kernels.push_back(specialized_kernel(family, ranks));
    for (const Element element : kSpecializedElements) {
      kernels.insert(kernels.end(), {specialized_word_sum_kernel(ranks, element),
                                     specialized_lamport_sum_kernel(ranks, Variant::kOneShotLamport, element),
                                     specialized_lamport_sum_kernel(ranks, Variant::kTwoShotLamport, element),
                                     specialized_layer_norm_kernel(kLamport, ranks, element),
                                     specialized_layer_norm_kernel(kSimple, ranks, element)});
    }
    for (const KernelFamily family : {kWord, kLamport, kSimple}) {
      kernels.insert(kernels.end(), {specialized_rms_norm_kernel(family, ranks, Element::kHalf),
                                     specialized_rms_norm_kernel(family, ranks, Element::kBfloat16)});
    }
  }
  return kernels;
}

void launch_kernel(const void* kernel, const DeviceComm& comm, const void* descriptor, const Launch& config) {
  std::array<const void*, 2> pointers{&comm, descriptor};
  auto** arguments = const_cast<void**>(pointers.data());
  const dim3 blocks(config.grid.blocks);
  const dim3 threads(config.grid.threads);
  hipError_t result = vendor::check_stream(config.stream);
  if (result == hipSuccess) {
    result = config.done != nullptr
                 ? config.done->state().launch_and_record(kernel, blocks, threads, arguments, config.stream)
                 : launch_with_pdl(kernel, blocks, threads, arguments, config.stream);
  }
  check(result, "launch a kernel", "; check that the stream belongs to the communicator's device");
}

}  // namespace

std::size_t load_kernels() {
  std::size_t stack = 0;
  for (const void* kernel : all_kernels()) {
    hipFuncAttributes attributes{};
    if (const hipError_t result = hipFuncGetAttributes(&attributes, kernel); result != hipSuccess) {
      const auto hint = fmt::format("; check that Tutti was built for {}", describe_device().target.data());
      check(result, "load the kernels", result == hipErrorOutOfMemory ? "" : hint);
    }
    stack = std::max(stack, attributes.localSizeBytes);
  }
  return stack;
}

void launch(const DeviceComm& comm, const Work& work, const Launch& config) {
  if (can_specialize(comm, work, config.grid))
    return launch_kernel(specialized_kernel_of(work, comm.ranks()), comm, &work, config);
  if (work.offers_zero_copy) launch_kernel(zero_copy_kernel(), comm, &work, {config.grid, config.stream});
  Work general = work;
  // The word kernel has no tracing code. Peers cannot tell one-shot-packet from one-shot-word.
  if (work.variant == Variant::kOneShotWord && comm.trace.totals != nullptr)
    general.variant = Variant::kOneShotPacket;
  launch_kernel(kernel_of(family_of(general.variant)), comm, &general, config);
}

void launch(const DeviceComm& comm, const Fusion& fusion, const Launch& config) {
  if (comm.rank_map.hosts > 1) return launch_kernel(routed_fusion_kernel(), comm, &fusion, config);
  const bool specialized = can_specialize(comm, fusion, config.grid);
  launch_kernel(specialized ? specialized_fusion_kernel(comm.ranks()) : fusion_kernel(), comm, &fusion,
                config);
}

void launch(const DeviceComm& comm, const Transfers& transfers, const Launch& config) {
  if (const auto pairs = as_transfer_pairs(transfers, comm.layout.channels()))
    return launch_kernel(send_recv_pair_kernel(), comm, &*pairs, config);
  launch_kernel(transfer_kernel(), comm, &transfers, config);
}

void launch(const DeviceComm& comm, const Signal& signal, const Launch& config) {
  launch_kernel(signal_kernel(), comm, &signal, config);
}

void launch(const DeviceComm& comm, const AllReduceNorm& fused, const Launch& config) {
  // There is no general kernel for one-shot-word with a norm. Peers cannot tell it from two kernels.
  if (fused.work.variant == Variant::kOneShotWord && !can_specialize(comm, fused.work, config.grid)) {
    launch(comm, fused.work, {config.grid, config.stream});
    return launch(comm, fused.norm, config);
  }
  launch_kernel(kernel_of(comm, fused, config.grid), comm, &fused, config);
}

void launch(const DeviceComm& comm, const Epilogue& epilogue, const Launch& config) {
  launch_kernel(epilogue_kernel(epilogue.kind), comm, &epilogue, config);
}

void launch(const DeviceComm& comm, const TileWait& wait, const Launch& config) {
  launch_kernel(tile_wait_kernel(), comm, &wait, config);
}

void launch(const DeviceComm& comm, const QuantizedAllReduce& call, const Launch& config) {
  launch_kernel(quantized_kernel(), comm, &call, config);
}

void launch(const DeviceComm& comm, const LinkTest& test, const Launch& config) {
  launch_kernel(link_test_kernel(), comm, &test, config);
}

void record_timestamp(std::uint64_t* ticks, Stream stream) {
  const auto lock = lock_submission();
  void* argument = static_cast<void*>(&ticks);
  check(hipLaunchKernel(clock_kernel(), dim3(1), dim3(1), &argument, 0, stream), "read the device's clock");
}

void copy_async(std::byte* to, const std::byte* from, std::size_t bytes, Stream stream) {
  check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream), "queue a copy");
}

}  // namespace tutti::backend
