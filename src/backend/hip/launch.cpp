// Chooses the kernel for a work descriptor, and launches it.

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "algorithms/variants.hpp"
#include "backend/hip/calls.hpp"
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
  return family == KernelFamily::kWord ? word_kernel() : ll_kernel();
}

const void* specialized_kernel_of(const Work& work, int ranks) {
  const KernelFamily family = family_of(work.variant);
  if (family == KernelFamily::kWord && work.arithmetic.op == Operator::kSum)
    return specialized_word_sum_kernel(ranks, work.arithmetic.element);
  return specialized_kernel(family, ranks);
}

void launch_kernel(const void* kernel, const DeviceComm& self, const void* descriptor, const Launch& how) {
  std::array<const void*, 2> pointers{&self, descriptor};
  auto** arguments = const_cast<void**>(pointers.data());
  const dim3 blocks(how.grid.blocks);
  const dim3 threads(how.grid.threads);
  hipError_t result = vendor::check_stream(how.stream);
  if (result == hipSuccess) {
    result = how.done != nullptr
                 ? how.done->state().launch_and_record(kernel, blocks, threads, arguments, how.stream)
                 : hipLaunchKernel(kernel, blocks, threads, arguments, 0, how.stream);
  }
  check(result, "launch a kernel", "; check that the stream belongs to the communicator's device");
}

}  // namespace

std::size_t load_kernels() {
  std::size_t stack = 0;
  std::vector kernels{word_kernel(),      ll_kernel(),        simple_kernel(),     routed_kernel(),
                      zero_copy_kernel(), fusion_kernel(),    transfer_kernel(),   send_recv_pair_kernel(),
                      signal_kernel(),    bias_kernel(),      fused_norm_kernel(), layer_norm_kernel(),
                      tile_wait_kernel(), link_test_kernel(), empty_kernel(),      clock_kernel()};
  for (const int ranks : kSpecializedRanks) {
    kernels.insert(kernels.end(), {specialized_kernel(KernelFamily::kWord, ranks),
                                   specialized_kernel(KernelFamily::kLl, ranks),
                                   specialized_kernel(KernelFamily::kSimple, ranks),
                                   specialized_fusion_kernel(ranks), specialized_norm_kernel(ranks)});
    for (const Element element : kSpecializedElements)
      kernels.push_back(specialized_word_sum_kernel(ranks, element));
  }
  for (const void* kernel : kernels) {
    hipFuncAttributes attributes{};
    if (const hipError_t result = hipFuncGetAttributes(&attributes, kernel); result != hipSuccess) {
      check(result, "load the kernels",
            fmt::format("; check that Tutti was built for {}", describe_device().target.data()));
    }
    stack = std::max(stack, attributes.localSizeBytes);
  }
  return stack;
}

void launch(const DeviceComm& self, const Work& work, const Launch& how) {
  if (can_specialize(self, work, how.grid))
    return launch_kernel(specialized_kernel_of(work, self.ranks()), self, &work, how);
  if (work.offers) launch_kernel(zero_copy_kernel(), self, &work, {how.grid, how.stream});
  Work general = work;
  // The word kernel has no code for tracing. To peers, one-shot-packet looks the same.
  if (work.variant == Variant::kOneShotWord && self.trace.totals != nullptr)
    general.variant = Variant::kOneShotPacket;
  launch_kernel(kernel_of(family_of(general.variant)), self, &general, how);
}

void launch(const DeviceComm& self, const Fusion& fusion, const Launch& how) {
  const bool specialized = can_specialize(self, fusion, how.grid);
  launch_kernel(specialized ? specialized_fusion_kernel(self.ranks()) : fusion_kernel(), self, &fusion, how);
}

void launch(const DeviceComm& self, const Transfers& transfers, const Launch& how) {
  if (const auto pair = as_send_recv_pair(transfers))
    return launch_kernel(send_recv_pair_kernel(), self, &*pair, how);
  launch_kernel(transfer_kernel(), self, &transfers, how);
}

void launch(const DeviceComm& self, const Signal& signal, const Launch& how) {
  launch_kernel(signal_kernel(), self, &signal, how);
}

void launch(const DeviceComm& self, const Bias& bias, const Launch& how) {
  launch_kernel(bias_kernel(), self, &bias, how);
}

void launch(const DeviceComm& self, const FusedNorm& fused, const Launch& how) {
  const bool specialized =
      can_specialize(self, fused.work, how.grid) && fused.norm.is_narrow(how.grid.threads);
  launch_kernel(specialized ? specialized_norm_kernel(self.ranks()) : fused_norm_kernel(), self, &fused, how);
}

void launch(const DeviceComm& self, const LayerNorm& norm, const Launch& how) {
  launch_kernel(layer_norm_kernel(), self, &norm, how);
}

void launch(const DeviceComm& self, const TileWait& wait, const Launch& how) {
  launch_kernel(tile_wait_kernel(), self, &wait, how);
}

void launch(const DeviceComm& self, const LinkTest& test, const Launch& how) {
  launch_kernel(link_test_kernel(), self, &test, how);
}

void stamp_time(std::uint64_t* ticks, Stream stream) {
  const auto turn = lock_submission();
  void* argument = static_cast<void*>(&ticks);
  check(hipLaunchKernel(clock_kernel(), dim3(1), dim3(1), &argument, 0, stream), "read the device's clock");
}

void copy_async(std::byte* to, const std::byte* from, std::size_t bytes, Stream stream) {
  check(hipMemcpyAsync(to, from, bytes, hipMemcpyDefault, stream), "queue a copy");
}

}  // namespace tutti::backend
