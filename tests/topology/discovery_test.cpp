// Discovery of the topology, from hwloc exports and from this machine.
#include "topology/discovery.hpp"

#include <gmock/gmock.h>
#include <sched.h>

#include "support/error.hpp"
#include "support/math.hpp"
#include "support/temporary_file.hpp"
#include "topology/machines.hpp"

namespace tutti::test {
namespace {

using namespace topology;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string refusal_of_file(const std::string& path) {
  try {
    discover(path);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), HasSubstr(path));
    return error.what();
  }
  return "accepted";
}

std::string refusal_of(const std::string& contents) {
  return refusal_of_file(TemporaryFile("bad.xml", contents).path);
}

std::string replaced(std::string text, const std::string& old, const std::string& with) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
    text.replace(at, old.size(), with);
  return text;
}

TEST(Discovery, ReadsADgx2) {
  const Topology dgx = discover(dgx2_file());
  EXPECT_EQ(dgx.name, "NVIDIA DGX-2H");
  EXPECT_EQ(dgx.packages.size(), 2);
  ASSERT_EQ(dgx.nodes.size(), 2);
  EXPECT_THAT(dgx.nodes[1].cpus, ElementsAre(24, 25));
  EXPECT_THAT(dgx.nodes[1].distances, ElementsAre(21, 10));
  EXPECT_EQ(devices_in_role(dgx, Role::kNvswitch).size(), 12);
  ASSERT_EQ(devices_in_role(dgx, Role::kGpu).size(), 16);

  const Device& last = dgx.devices[15];
  EXPECT_EQ(last.address, "0000:e7:00.0");
  EXPECT_EQ(last.name, "Tesla V100-SXM3-32GB-H");
  EXPECT_EQ(last.node, 1);
  EXPECT_EQ(last.links.size(), 6);
  EXPECT_EQ(bridges_above(dgx, last).size(), 3);
  EXPECT_NEAR(last.uplink.rate, 15.75, 0.01);
}

TEST(Discovery, KnowsThisProcessesCpus) {
  cpu_set_t set;
  ASSERT_EQ(sched_getaffinity(0, sizeof set, &set), 0);
  const Topology here = discover("");
  EXPECT_EQ(here.allowed_cpus.size(), CPU_COUNT(&set));
  EXPECT_TRUE(here.allowed_cpus.contains(sched_getcpu()));
  EXPECT_FALSE(here.nodes.empty());
}

TEST(Discovery, TellsGpusFromThePciTreeAlone) {
  const std::vector<std::pair<const char*, bool>> chips{
      {kRadeon, true},
      {kMi250x, true},
      {kMi300x, true},
      {kV100, true},
      {"0300 [10de:2684]", true},   // GeForce RTX 4090
      {"0300 [1a03:2000]", false},  // ASPEED's BMC
      {"0300 [102b:0536]", false},  // Matrox G200
      {"0300 [1002:515e]", false},  // ATI ES1000
      {"0403 [1002:ab30]", false},  // a Radeon's audio
      {"0680 [10de:22a3]", false},  // NVSwitch
      {"1200 [1da3:1020]", false},  // another maker's accelerator
  };
  for (const auto& [type, is_gpu] : chips) {
    const Topology machine = load(two_sockets(kEpyc, {host_bridge(card(1, type)), ""}));
    EXPECT_EQ(devices_in_role(machine, Role::kGpu).size(), is_gpu ? 1 : 0) << type;
  }
}

TEST(Discovery, TellsSlingshotFromThePciTreeAlone) {
  for (const char* type : {"0200 [17db:0501]", "0200 [1590:0371]", kEthernet}) {
    const Topology machine = load(two_sockets(kEpyc, {host_bridge(card(1, type)), ""}));
    EXPECT_EQ(machine.devices.at(0).rdma, std::string_view(type) != kEthernet) << type;
  }
}

TEST(Discovery, FoldsTheSwitchOnACardIntoItsLink) {
  const Topology machine = load(radeon_workstation());
  EXPECT_EQ(machine.bridges.size(), 2);
  EXPECT_EQ(machine.devices.at(2).uplink.rate, 16);
  EXPECT_EQ(machine.devices.at(3).uplink.rate, 8);
}

TEST(Discovery, TakesAnExportAsEditorsAndShellsLeaveIt) {
  const Xml xml = instinct_server();
  std::string wide = "\xff\xfe";
  for (const char c : xml) wide += {c, '\0'};
  for (const Xml& form :
       {"\xef\xbb\xbf" + xml, wide, replaced(xml, "\n", "\r\n"), "$ lstopo --of xml\n" + xml + "$ "})
    EXPECT_EQ(load(form).devices.at(0).links.size(), 7);
}

TEST(Discovery, SaysWhatIsWrongWithAFile) {
  const Xml xml = instinct_server();
  EXPECT_THAT(refusal_of_file("/no/such.xml"), HasSubstr("No such file"));
  EXPECT_THAT(refusal_of_file(::testing::TempDir()), HasSubstr("Is a directory"));
  EXPECT_THAT(refusal_of(xml + std::string(16 * kMiB, ' ')), HasSubstr("longer than 16 MiB"));
  EXPECT_THAT(refusal_of("\n"), HasSubstr("is empty"));
  EXPECT_THAT(refusal_of("Machine (24GB total)\n"), HasSubstr("not hwloc's XML"));
  EXPECT_THAT(refusal_of("<system version=\"1\"></system>"), HasSubstr("NCCL_TOPO_FILE"));
  EXPECT_THAT(refusal_of(xml.substr(0, xml.size() / 2)), HasSubstr("cut short"));
  EXPECT_THAT(refusal_of(replaced(xml, "complete_nodeset", "other")),
              HasSubstr("line 2 has no complete_nodeset"));
  for (const std::string type : {R"("PU" os_index=")", R"("NUMANode" os_index=")"})
    EXPECT_THAT(refusal_of(replaced(xml, type, type + "400000000")), HasSubstr("an os_index above 65535"));
  EXPECT_THAT(refusal_of(xml + xml), HasSubstr("more than one machine"));
  EXPECT_THAT(refusal_of(replaced(xml, "</object>", "")), HasSubstr("is damaged"));
  EXPECT_THAT(refusal_of(replaced(xml, "\"PU\"", "\"CPU\"")), HasSubstr("is damaged"));
}

}  // namespace
}  // namespace tutti::test
