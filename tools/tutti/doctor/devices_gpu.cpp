// list_devices() for the AMD and NVIDIA back ends.
#include "backend/hip/calls.hpp"
#include "backend/hip/vendor.hpp"
#include "doctor/exercises.hpp"

namespace tutti::doctor {

std::vector<Device> list_devices() {
  int count = 0;
  backend::check(hipGetDeviceCount(&count), "find a GPU");
  std::vector<Device> devices;
  for (int number = 0; number < count; ++number) {
    hipDeviceProp_t properties{};
    std::array<char, 32> bus_id{};
    std::size_t stack_limit = 0;
    backend::check(hipSetDevice(number), fmt::format("use GPU {}", number));
    backend::check(hipGetDeviceProperties(&properties, number), "read a GPU's properties");
    backend::check(hipDeviceGetPCIBusId(bus_id.data(), static_cast<int>(bus_id.size()), number),
                   "read a GPU's bus id");
    backend::discard(hipDeviceGetLimit(&stack_limit, hipLimitStackSize));
    devices.push_back({number, static_cast<const char*>(properties.name),
                       backend::vendor::architecture(properties), bus_id.data(), properties.totalGlobalMem,
                       static_cast<std::uint32_t>(properties.multiProcessorCount), stack_limit});
  }
  return devices;
}

}  // namespace tutti::doctor
