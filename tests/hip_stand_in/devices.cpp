// Devices, contexts, peer access and errors.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <sstream>
#include <utility>
#include <vector>

#include "hip_stand_in/runtime.hpp"

namespace tutti::stand_in {
namespace {

thread_local int current_ordinal = 0;
thread_local hipError_t last_error = hipSuccess;

struct Devices {
  Devices() {
    const char* list = std::getenv("HIP_VISIBLE_DEVICES");
    std::istringstream numbers(list != nullptr ? list : "");
    for (std::string number; std::getline(numbers, number, ',');) visible.push_back(std::stoi(number));
    for (int gpu = 0; gpu < machine().gpus && list == nullptr; ++gpu) visible.push_back(gpu);
  }

  [[nodiscard]] bool exists(int ordinal) const { return ordinal >= 0 && ordinal < std::ssize(visible); }

  std::vector<int> visible;
  std::mutex mutex;
  std::set<int> contexts;
  std::set<std::pair<int, int>> peer_access;
};

Devices& devices() {
  static auto* all = new Devices;
  return *all;
}

Link link_between(int ordinal, int peer) {
  return machine().link(devices().visible.at(ordinal), devices().visible.at(peer));
}

}  // namespace

Machine& machine() {
  static auto* described = new Machine;
  return *described;
}

void crash(std::string_view what) {
  fmt::print(stderr, "HIP stand-in: {}\n", what);
  std::abort();
}

hipError_t failure(hipError_t error) { return last_error = error; }

int current_gpu() { return devices().visible.at(current_ordinal); }

int touch_gpu() {
  const std::scoped_lock lock(devices().mutex);
  return *devices().contexts.insert(current_gpu()).first;
}

int ordinal_of(int gpu) {
  return static_cast<int>(std::ranges::find(devices().visible, gpu) - devices().visible.begin());
}

std::set<int> contexts() {
  const std::scoped_lock lock(devices().mutex);
  return devices().contexts;
}

bool is_peer_access_enabled(int gpu, int peer) {
  const std::scoped_lock lock(devices().mutex);
  return devices().peer_access.contains({gpu, peer});
}

}  // namespace tutti::stand_in

using namespace tutti::stand_in;

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

const char* hipGetErrorString(hipError_t error) {
  thread_local std::string text;
  text = fmt::format("HIP error {}", static_cast<int>(error));
  return text.c_str();
}

hipError_t hipRuntimeGetVersion(int* version) {
  *version = machine().runtime_version;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  *count = static_cast<int>(devices().visible.size());
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = current_ordinal;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  if (!devices().exists(device)) return failure(hipErrorInvalidDevice);
  current_ordinal = device;
  if (machine().set_device_makes_context) touch_gpu();
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  if (!devices().exists(device)) return failure(hipErrorInvalidDevice);
  *properties = {.name = "Stand-in", .totalGlobalMem = std::size_t{1} << 30};
  properties->multiProcessorCount = kComputeUnits;
  fmt::format_to(static_cast<char*>(properties->gcnArchName), "{}:xnack-", machine().target);
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  if (!devices().exists(device)) return failure(hipErrorInvalidDevice);
  if (attribute == hipDeviceAttributeWallClockRate) {
    *value = 1'000'000;
  } else if (attribute == hipDeviceAttributeFineGrainSupport) {
    *value = machine().has_fine_grained_memory ? 1 : 0;
  } else {
    return failure(hipErrorInvalidValue);
  }
  return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* text, int size, int device) {
  if (!devices().exists(device)) return failure(hipErrorInvalidDevice);
  *fmt::format_to_n(text, size - 1, "{}", bus_id_of(devices().visible[device])).out = '\0';
  return hipSuccess;
}

hipError_t hipDeviceGetByPCIBusId(int* device, const char* text) {
  const auto found = std::ranges::find(devices().visible, std::string(text), bus_id_of);
  if (found == devices().visible.end()) return failure(hipErrorInvalidValue);
  *device = ordinal_of(*found);
  return hipSuccess;
}

hipError_t hipDeviceGetLimit(std::size_t* bytes, hipLimit_t /*limit*/) {
  touch_gpu();
  *bytes = 1024;
  return hipSuccess;
}

hipError_t hipDeviceCanAccessPeer(int* possible, int device, int peer) {
  if (!devices().exists(device) || !devices().exists(peer)) return failure(hipErrorInvalidDevice);
  *possible = device != peer && link_between(device, peer).peer_access ? 1 : 0;
  return hipSuccess;
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  if (!devices().exists(peer) || peer == current_ordinal || !link_between(current_ordinal, peer).peer_access)
    return failure(hipErrorInvalidDevice);
  const int gpu = touch_gpu();
  const std::scoped_lock lock(devices().mutex);
  const bool added = devices().peer_access.emplace(gpu, devices().visible[peer]).second;
  return added ? hipSuccess : failure(hipErrorPeerAccessAlreadyEnabled);
}

hipError_t hipExtGetLinkTypeAndHopCount(int device, int peer, std::uint32_t* type, std::uint32_t* hops) {
  if (!devices().exists(device) || !devices().exists(peer)) return failure(hipErrorInvalidDevice);
  *type = link_between(device, peer).xgmi ? 4 : 2;
  *hops = 1;
  return hipSuccess;
}
