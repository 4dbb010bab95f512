#include "topology/models.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace tutti::topology {
namespace {

constexpr int kNetworkClass = 0x02;
constexpr int kDisplayClass = 0x03;
constexpr int kAcceleratorClass = 0x12;  // the Instinct MI300 and later
constexpr int kInfinibandType = 0x0207;
constexpr int kFabricType = 0x0208;
constexpr int kOtherBridgeType = 0x0680;
constexpr int kInfinibandBusType = 0x0c06;

/// ATI's server console chips: Rage XL, Radeon 7000 and two ES1000s. Other vendors of console chips make no
/// GPUs, so they need no list.
constexpr std::array kConsoleChips{0x4752, 0x5159, 0x515e, 0x5969};

/// Cassini 1 and 2, which are in the Ethernet class. Only a recent hwloc marks them.
constexpr std::array kSlingshotNics{std::pair{0x17db, 0x0501}, std::pair{0x1590, 0x0371}};

/// In family 6: Skylake-SP to Cooper Lake, Ice Lake, Sapphire, Granite and Emerald Rapids, Sierra Forest.
constexpr std::array<std::uint64_t, 8> kScalableXeons{0x55, 0x6a, 0x6c, 0x8f, 0xad, 0xae, 0xcf, 0xaf};
constexpr std::uint64_t kZenFamily = 0x17;

bool is_among(const auto& values, auto value) { return std::ranges::find(values, value) != values.end(); }

}  // namespace

Vendor vendor_of(PciId id) {
  if (id.vendor == 0x1002) return Vendor::kAmd;
  return id.vendor == 0x10de ? Vendor::kNvidia : Vendor::kOther;
}

std::optional<Role> role_of(PciId id) {
  const int base_class = id.type >> 8;
  const Vendor vendor = vendor_of(id);
  if (base_class == kNetworkClass || id.type == kInfinibandBusType) return Role::kNic;
  if (vendor == Vendor::kOther || (vendor == Vendor::kAmd && is_among(kConsoleChips, id.device))) return {};
  if (base_class == kDisplayClass || base_class == kAcceleratorClass) return Role::kGpu;
  if (vendor == Vendor::kNvidia && id.type == kOtherBridgeType) return Role::kNvswitch;
  return {};
}

bool implies_rdma(PciId id) {
  return is_among(kSlingshotNics, std::pair<int, int>{id.vendor, id.device}) || id.type == kInfinibandType ||
         id.type == kFabricType || id.type == kInfinibandBusType;
}

bool refuses_peers(std::string_view model) { return model.find("GeForce") != std::string_view::npos; }

// The driver counts 16 lanes, at 32 GT/s for gfx94x and gfx95x and at 25 GT/s before.
double xgmi_rate_of(std::uint64_t target) { return target / 100 == 904 || target / 100 == 905 ? 64 : 50; }

// These are the CPUs on which Linux permits peer-to-peer DMA between host bridges. Linux also permits it
// between the sockets of a Xeon, but Tutti does not rely on that.
PeerReach peer_reach_of(std::string_view vendor, std::uint64_t family, std::uint64_t model) {
  if (vendor == "AuthenticAMD" && family >= kZenFamily) return PeerReach::kMachine;
  if (vendor == "GenuineIntel" && family == 6 && is_among(kScalableXeons, model)) return PeerReach::kPackage;
  return PeerReach::kNowhere;
}

}  // namespace tutti::topology
