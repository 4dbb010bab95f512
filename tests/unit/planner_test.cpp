// The planner's choice of variant and grid, the machine model, and signatures.
#include "plan/planner.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "algorithms/variants.hpp"
#include "plan/make_work.hpp"
#include "plan/signature.hpp"
#include "plan/transfers.hpp"
#include "support/collective_of.hpp"
#include "support/math.hpp"

namespace tutti::test {
namespace {

constexpr std::array kAllInterconnects{Interconnect::kCpuMemory, Interconnect::kOneGpu,
                                       Interconnect::kGpuLinks, Interconnect::kHostStaged};

/// CPUs, or GPUs of 132 compute units.
MachineModel machine_of(Interconnect interconnect, int ranks) {
  if (interconnect == Interconnect::kCpuMemory) return model_machine({.ranks = ranks});
  const bool shared = interconnect == Interconnect::kOneGpu;
  return model_machine({.ranks = ranks,
                        .interconnect = interconnect,
                        .max_block_threads = 512,
                        .compute_units = shared ? 132U / ranks : 132,
                        .shares_devices = shared});
}

TEST(Planner, EveryPlanFitsItsSlotsAndGivesEachBlockWork) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 50'000; ++i) {
    const int ranks = 1 + static_cast<int>(random() % 70);
    MachineModel machine = machine_of(kAllInterconnects.at(random() % kAllInterconnects.size()), ranks);
    machine.choice.preferred = VariantSet(random());
    const auto kind = static_cast<Kind>(random() % kKindNames.size());
    const std::uint64_t bytes = 1 + random() % (std::uint64_t{2} << random() % 36);
    const Grid tuned{1 + static_cast<std::uint32_t>(random() % kMaxChannels), 1U << random() % 11};
    if (i % 3 == 0) machine.rules = {{kind, 0, UINT64_MAX, kVariants.at(random() % kVariants.size()), tuned}};
    const Plan plan = plan_collective(machine, kind, bytes);

    const StagingLayout& layout = machine.base_layout;
    const StagingLayout::Slots slots = layout.slots();
    const std::array slot_by_family{slots.ll, slots.ll, layout.lamport_bytes(), slots.simple, slots.fifo};
    const KernelFamily family = family_of(plan.variant);
    const bool sliced = name_of(plan.variant).starts_with("two-shot") ||
                        (plan.variant == Variant::kRing && kind == Kind::kAllReduce);
    const std::uint64_t chunk = std::uint64_t{plan.piece} * (sliced ? ranks : 1);
    ASSERT_TRUE(implements(plan.variant, kind, ranks));
    const bool may_fill_two = plan.variant == Variant::kOneShotBulk && has_root(kind) && !reduces(kind);
    ASSERT_LE(plan.piece, slot_by_family.at(static_cast<std::size_t>(family)) * (may_fill_two ? 2 : 1));
    ASSERT_EQ(plan.piece % (uses_ll_protocol(family) ? kLlWordBytes : kCacheLineBytes), 0);
    ASSERT_LE(plan.grid.blocks, machine.base_layout.channels());
    ASSERT_LT((plan.grid.blocks - 1) * chunk, bytes);
    ASSERT_TRUE(std::has_single_bit(plan.grid.threads) && plan.grid.threads <= machine.max_block_threads);
    ASSERT_TRUE(uses_ll_protocol(family) ||
                plan.grid.threads >= std::min(Grid::kWarpSize, machine.max_block_threads));
    if (plan.variant != Variant::kOneShotWord) continue;
    ASSERT_GE(plan.grid.blocks * chunk, bytes);
    ASSERT_LE(plan.piece, plan.grid.threads * kLlWordBytes);
  }
}

TEST(Planner, ALargeBroadcastTakesTheRingOnlyWhereTheRootsLinkIsTheLimit) {
  MachineModel machine = machine_of(Interconnect::kOneGpu, 6);
  EXPECT_EQ(plan_collective(machine, Kind::kBroadcast, 256 * kMiB).variant, Variant::kTwoShotBulk);
  machine = machine_of(Interconnect::kGpuLinks, 6);
  machine.link_model.link_rate = 25'000;
  machine.link_model.rate_is_shared = true;
  EXPECT_EQ(plan_collective(machine, Kind::kBroadcast, 256 * kMiB).variant, Variant::kRing);
}

TEST(Planner, OnlySmallMessagesKeepToTheChannelsOfTheirPeer) {
  const MachineModel machine = machine_of(Interconnect::kGpuLinks, 8);
  const std::uint32_t channels = machine.base_layout.channels();
  const auto all_to_all = [&](std::uint64_t bytes, int messages_per_peer = 1) {
    std::vector<std::byte> buffer(2);  // only the addresses count
    std::vector<Message> messages;
    for (int i = 0; i < 8 * messages_per_peer; ++i) {
      messages.push_back({Transfer::Role::kSend, buffer.data(), nullptr, bytes, i % 8});
      messages.push_back({Transfer::Role::kReceive, nullptr, &buffer[1], bytes, i % 8});
    }
    return plan_transfers(machine, make_transfers(machine, 3, messages), {}, nullptr).front().transfers;
  };
  for (const std::uint64_t bytes : {0U, 1U, 64 * kKiB})
    EXPECT_TRUE(as_transfer_pairs(all_to_all(bytes), channels)) << bytes;
  EXPECT_FALSE(as_transfer_pairs(all_to_all(1, 2), channels));
  EXPECT_FALSE(as_transfer_pairs(all_to_all(kMiB), channels));
  EXPECT_EQ(all_to_all(kMiB).items[0].stripes, channels);
}

TEST(Planner, SmallCallsTakeOneHopAndLargeAllReduceSendsTheLeastPossible) {
  for (const Interconnect interconnect : kAllInterconnects) {
    for (const int ranks : {2, 3, 4, 8, 16}) {
      const MachineModel machine = machine_of(interconnect, ranks);
      if (interconnect != Interconnect::kCpuMemory) {
        EXPECT_EQ(plan_collective(machine, Kind::kAllReduce, 64).variant, Variant::kOneShotWord);
      }
      for (std::uint64_t bytes = std::uint64_t{8} * kMiB; bytes < std::uint64_t{1} << 36; bytes *= 3) {
        const Plan plan = plan_collective(machine, Kind::kAllReduce, bytes);
        EXPECT_LE(plan.rank_bytes, 2.0 * (ranks - 1) / ranks * static_cast<double>(bytes));
        EXPECT_NE(plan.variant, Variant::kRing);  // it would round at every hop
      }
    }
  }
}

TEST(Planner, AllReducesOfMiddleSizeTakeLamportWhereStagingIsOnTheGpus) {
  for (const Interconnect interconnect : kAllInterconnects) {
    for (const int ranks : {2, 3, 4, 8, 9}) {
      const MachineModel machine = machine_of(interconnect, ranks);
      for (std::uint64_t bytes = 4'096; bytes <= kMiB / 4; bytes += 4'096) {
        const KernelFamily family = family_of(plan_collective(machine, Kind::kAllReduce, bytes).variant);
        if (machine.has_staging_on_gpus() && ranks <= kMaxLamportRanks) {
          EXPECT_TRUE(family == KernelFamily::kLamport || (family == KernelFamily::kWord && bytes < kMiB / 4))
              << ranks << " ranks, " << bytes << " bytes";
        } else {
          EXPECT_NE(family, KernelFamily::kLamport);
        }
      }
    }
  }
}

TEST(Planner, SlowerLinksLeaveOneShotSooner) {
  const auto last_one_shot = [](Interconnect interconnect) {
    std::uint64_t bytes = 8;
    while (plan_collective(machine_of(interconnect, 8), Kind::kAllReduce, 2 * bytes).variant ==
           Variant::kOneShotWord)
      bytes *= 2;
    return bytes;
  };
  EXPECT_LT(last_one_shot(Interconnect::kHostStaged), last_one_shot(Interconnect::kOneGpu));
  EXPECT_EQ(
      plan_collective(machine_of(Interconnect::kHostStaged, 8), Kind::kBroadcast, kMiB * 256ULL).variant,
      Variant::kRing);
}

TEST(Planner, TwoRanksThatStageThroughTheHostTakeTheShorterPipeline) {
  const auto variant_for = [](int ranks) {
    return plan_collective(machine_of(Interconnect::kHostStaged, ranks), Kind::kAllReduce, kMiB * 12ULL)
        .variant;
  };
  EXPECT_EQ(variant_for(2), Variant::kOneShotBulk);
  EXPECT_EQ(variant_for(4), Variant::kTwoShotBulk);  // one-shot would send twice as much
}

TEST(Planner, AForcedVariantYieldsWhereItDoesNotApply) {
  MachineModel machine = machine_of(Interconnect::kOneGpu, 4);
  machine.choice.preferred = only(Variant::kRing);
  EXPECT_EQ(plan_collective(machine, Kind::kAllReduce, 8).variant, Variant::kRing);
  EXPECT_EQ(plan_collective(machine, Kind::kAllToAll, 8).variant, Variant::kOneShotPacket);
}

/// A cluster with eight GPUs on each host.
MachineModel cluster_of(int hosts, VariantChoice choice = {}, FabricSpeed nominal = {},
                        FabricSpeed measured = {}) {
  std::vector<Placement::Location> places;
  for (int rank = 0; rank < 8 * hosts; ++rank) places.push_back({static_cast<std::uint64_t>(rank / 8)});
  return model_machine({.ranks = 8 * hosts,
                        .interconnect = Interconnect::kGpuLinks,
                        .max_block_threads = 512,
                        .compute_units = 132,
                        .choice = choice,
                        .placement = Placement(places),
                        .nominal_speed = nominal,
                        .measured_speed = measured});
}

TEST(Planner, OverTcpEveryProxyThreadHasAsManyBlocks) {
  const auto threads_and_blocks = [](std::uint32_t threads, std::uint32_t max_blocks = CommLimits::kNone) {
    const MachineModel machine =
        model_machine({.ranks = 2,
                       .interconnect = Interconnect::kGpuLinks,
                       .compute_units = 132,
                       .limits = {.max_blocks = max_blocks},
                       .placement = Placement(std::array<Placement::Location, 2>{{{1}, {2}}}),
                       .socket_threads = threads});
    return std::pair(machine.proxy_threads, machine.neighbour_layout().channels());
  };
  EXPECT_EQ(threads_and_blocks(0), std::pair(1U, 8U));
  EXPECT_EQ(threads_and_blocks(3), std::pair(3U, 9U));
  EXPECT_EQ(threads_and_blocks(7), std::pair(7U, 14U));
  EXPECT_EQ(threads_and_blocks(100), std::pair(8U, 16U));
  EXPECT_EQ(threads_and_blocks(7, 8), std::pair(4U, 8U));
  EXPECT_EQ(threads_and_blocks(7, 1), std::pair(1U, 1U));
}

TEST(Planner, AcrossHostsSmallCallsClimbTheTreeAndLargeOnesUseEveryRail) {
  for (const int hosts : {2, 5, 64, 512}) {
    const MachineModel machine = cluster_of(hosts);
    for (const Kind kind : {Kind::kAllReduce, Kind::kBroadcast, Kind::kReduce}) {
      EXPECT_EQ(plan_collective(machine, kind, kKiB).variant, Variant::kTree) << hosts;
      if (kind == Kind::kAllReduce && hosts > 5) continue;  // the double tree then sends about as little
      EXPECT_EQ(plan_collective(machine, kind, 4096ULL * kMiB).variant, Variant::kHierarchical) << hosts;
    }
    const double least = 2.0 * (hosts - 1) / hosts * 512 * kMiB;
    EXPECT_NEAR(plan_collective(machine, Kind::kAllReduce, 4096ULL * kMiB).network_bytes, least, least / 50);
    EXPECT_EQ(plan_collective(machine, Kind::kAllGather, 8).variant, Variant::kHierarchical);
    EXPECT_EQ(plan_collective(machine, Kind::kAllToAll, 8).variant, Variant::kAllPairs);
  }
}

TEST(Planner, MiddleSizesTakeTheDoubleTreeOnManyHostsAndNeverOnTwo) {
  for (const int hosts : {16, 100, 1024}) {
    for (const std::uint64_t bytes : {4 * kMiB, 16 * kMiB})
      EXPECT_EQ(plan_collective(cluster_of(hosts), Kind::kAllReduce, bytes).variant, Variant::kDoubleTree)
          << hosts;
  }
  const MachineModel two_hosts = cluster_of(2, {}, {.latency = 1000});
  for (std::uint64_t bytes = 8; bytes < 4096ULL * kMiB; bytes *= 2)
    EXPECT_NE(plan_collective(two_hosts, Kind::kAllReduce, bytes).variant, Variant::kDoubleTree) << bytes;
}

TEST(Planner, ReductionsOfFloatsFollowTheNominalSpeedAndAllOthersTheMeasuredOne) {
  constexpr FabricSpeed kLongLatency{.latency = 1000};  // favours the tree's few steps
  constexpr FabricSpeed kLowRate{.rate = 10};           // favours sending few bytes
  const MachineModel first = cluster_of(16, {}, kLongLatency, kLowRate);
  const MachineModel second = cluster_of(16, {}, kLowRate, kLongLatency);
  for (const ncclDataType_t type : {ncclFloat, ncclBfloat16, ncclFloat8e4m3, ncclInt32, ncclUint8}) {
    for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclAvg, kPreMulSum, ncclMax, ncclMin}) {
      const Collective call{.count = 32 * kKiB / kDataTypes.at(type).bytes, .type = type, .reduction = {op}};
      const bool floats = type != ncclInt32 && type != ncclUint8;
      EXPECT_EQ(plan_collective(first, call).variant == Variant::kTree, floats) << type << " " << op;
      EXPECT_EQ(plan_collective(second, call).variant == Variant::kTree, !floats) << type << " " << op;
    }
  }
  const Collective broadcast{.kind = Kind::kBroadcast, .count = 64 * kKiB};
  EXPECT_EQ(plan_collective(first, broadcast).variant, Variant::kHierarchical);
  EXPECT_EQ(plan_collective(second, broadcast).variant, Variant::kTree);
}

TEST(MachineModel, NoLayoutDependsOnTheFabricsSpeed) {
  const auto sizes = [](const MachineModel& machine) {
    return std::tuple{machine.base_layout.staging_bytes(), machine.base_layout.channels(),
                      machine.neighbour_layout().staging_bytes(), machine.neighbour_layout().channels()};
  };
  EXPECT_EQ(sizes(cluster_of(4, {}, {1, 100'000}, {1, 100'000})),
            sizes(cluster_of(4, {}, {500, 10}, {500, 10})));
}

TEST(Planner, ReproducibleSumsOverrideWhatIsForced) {
  const VariantChoice choice{.preferred = only(Variant::kRing), .reproducible = true};
  EXPECT_EQ(plan_collective(cluster_of(4, choice), Kind::kAllReduce, kMiB).variant, Variant::kAllPairs);
  EXPECT_EQ(plan_collective(cluster_of(1, choice), Kind::kAllReduce, kMiB).variant, Variant::kTwoShotLamport);
  EXPECT_EQ(plan_collective(cluster_of(4, choice), Kind::kBroadcast, kMiB).variant, Variant::kRing);
  EXPECT_EQ(plan_collective(cluster_of(4, {only(Variant::kTwoShotBulk)}), Kind::kAllReduce, kMiB).variant,
            Variant::kAllPairs);
}

TEST(MachineModel, StagingStaysSmallAndSharedGpusStayResident) {
  for (const Interconnect interconnect : kAllInterconnects) {
    EXPECT_LT(machine_of(interconnect, 1).base_layout.staging_bytes(), 1.25 * kMiB);
    for (int ranks = 2; ranks <= 64; ++ranks)
      EXPECT_LT(machine_of(interconnect, ranks).base_layout.staging_bytes(), 76 * kMiB) << ranks;
  }
  for (int ranks = 2; ranks <= 132; ++ranks)
    EXPECT_LE(machine_of(Interconnect::kOneGpu, ranks).base_layout.channels() * ranks, 132U);
}

TEST(MachineModel, ManyFastLinksGetMoreBlocksUpToAQuarterOfTheGpu) {
  const auto layout = [](int ranks, std::uint32_t compute_units, topology::Links links) {
    return model_machine({.ranks = ranks,
                          .interconnect = Interconnect::kGpuLinks,
                          .max_block_threads = 256,
                          .compute_units = compute_units,
                          .links = links})
        .base_layout;
  };
  const topology::Links xgmi{.rate = 64, .rate_is_shared = false};
  EXPECT_EQ(layout(8, 304, xgmi).channels(), 64);
  EXPECT_LT(layout(8, 304, xgmi).staging_bytes(), 76 * kMiB);
  EXPECT_EQ(layout(5, 304, xgmi).channels(), 64);
  EXPECT_EQ(layout(4, 304, xgmi).channels(), 32);
  EXPECT_EQ(layout(8, 110, xgmi).channels(), 32);
  EXPECT_EQ(layout(8, 304, {.rate = 64}).channels(), 32);  // over PCIe
}

TEST(MachineModel, FewerBlocksGetLargerSlotsInNoMoreMemory) {
  const auto layout = [](Interconnect interconnect, std::uint32_t compute_units, CommLimits limits) {
    return model_machine({.ranks = 8,
                          .interconnect = interconnect,
                          .max_block_threads = 256,
                          .compute_units = compute_units,
                          .limits = limits})
        .base_layout;
  };
  using enum Interconnect;
  const StagingLayout usual = layout(kGpuLinks, 304, {});
  const std::uint32_t slot = usual.slots().simple;
  EXPECT_EQ(layout(kGpuLinks, 304, {.max_blocks = 16}).slots().simple, 2 * slot);
  EXPECT_EQ(layout(kGpuLinks, 304, {.max_blocks = 1}).slots().simple, 4 * slot);
  EXPECT_EQ(layout(kGpuLinks, 304, {.max_blocks = 1, .buff_size = 512 * kKiB}).slots().simple, slot);
  EXPECT_EQ(layout(kOneGpu, 16, {.max_blocks = 16}).slots().simple, slot);
  EXPECT_EQ(layout(kHostStaged, 304, {.max_blocks = 1}).slots().simple, 4 * slot);  // as with peer access
  for (std::uint32_t blocks = 1; blocks < usual.channels(); ++blocks)
    EXPECT_LE(layout(kGpuLinks, 304, {.max_blocks = blocks}).staging_bytes(), usual.staging_bytes())
        << blocks;
}

TEST(Planner, ARootedCopyFillsBothOfASendersSlots) {
  const MachineModel machine = machine_of(Interconnect::kGpuLinks, 8);
  const StagingLayout& layout = machine.base_layout;
  EXPECT_EQ(layout.simple_slot(1, 1, SlotKind::kResult, 5),
            layout.simple_slot(1, 1, SlotKind::kInput, 5) + layout.slots().simple);
  for (const Kind kind : {Kind::kGather, Kind::kScatter})
    EXPECT_EQ(plan_collective(machine, kind, 64 * kMiB).piece, layout.simple_pitch());
}

TEST(Planner, AnFp8AverageDividesOnlyIfTheTypeLacksItsWeight) {
  for (const int hosts : {1, 3, 8, 16, 256}) {
    const MachineModel machine = cluster_of(hosts);
    for (const ncclDataType_t type : {ncclFloat8e4m3, ncclFloat8e5m2}) {
      const Collective call{.count = 1, .type = type, .reduction = {ncclAvg}};
      const Work work = make_work(machine, call, plan_collective(machine, call));
      const float weight = fp8_format(work.arithmetic.fp8).widen(static_cast<std::uint32_t>(work.weight));
      EXPECT_EQ(static_cast<float>(work.arithmetic.divisor) / weight, 8 * hosts);
      EXPECT_EQ(work.arithmetic.divisor == 1, hosts == 1 || hosts == 8) << hosts;
    }
  }
}

TEST(Signature, TellsEveryField) {
  const Collective call{.kind = Kind::kReduce,
                        .count = (std::size_t{1} << 39) + 3,
                        .type = ncclFloat8e5m2,
                        .reduction = {kPreMulSum},
                        .root = kMaxRanks - 1};
  EXPECT_EQ(describe_signature(signature_of(call)),
            "Reduce(count 549755813891, fp8_e5m2, premulsum, root 8191)");
  EXPECT_EQ(describe_signature(signature_of({.kind = Kind::kAllToAll, .count = 1})),
            "AllToAll(count 1, float)");
}

}  // namespace
}  // namespace tutti::test
