#include "plan/planner.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "support/math.hpp"

namespace tutti {
namespace {

/// A variant's cost row. Traffic is in multiples of Work::bytes, for the busiest link or rank.
struct Shape {
  std::uint32_t slices;  ///< pieces in a chunk
  double pair;           ///< between two ranks
  double port;           ///< out of one rank, or into it
  double touched;        ///< read and written by one rank
  double steps;          ///< waits for each chunk
  double startup;        ///< further waits, once
};

Shape shape_of(Variant variant, Kind kind, int ranks) {
  const auto slices = static_cast<std::uint32_t>(ranks);
  const double p = ranks;
  const double least = 2 * (p - 1) / p;
  const double copying = has_root(kind) ? 2 * p : 4 * p - 2;
  const double one_shot = reduces(kind) ? 3 * p - 1 : copying;
  switch (variant) {
    case Variant::kOneShotWord:
      return {1, 1, p - 1, 2 * p, 1, 0};
    case Variant::kOneShotPacket:  // its longer path costs as much as a hop
      return {1, 1, p - 1, one_shot, 1, 1};
    case Variant::kOneShotBulk:
      return {1, 1, p - 1, one_shot, 1, 0};
    case Variant::kTwoShotPacket:
      return {slices, 2 / p, least, 2 * least + 2, 2, 1};
    case Variant::kTwoShotBulk:
      return {slices, 2 / p, least, 2 * least + 2, 1, 1};
    case Variant::kRing:
      break;
  }
  if (has_root(kind)) return {1, 1, 1, 3, 1, p - 1};
  if (kind == Kind::kAllReduce) return {slices, least, least, 3 * least + 1, 2 * p - 1, 1};
  return {1, p - 1, p - 1, 3 * p, p, 1};
}

/// The most that a block can send to one peer in one step.
std::uint32_t largest_piece(const Machine& machine, Variant variant, std::uint32_t lanes) {
  const Geometry::Slots slots = machine.geometry.slots();
  switch (family_of(variant)) {
    case Family::kWord:  // half of the lanes; the others greet
      return std::min(slots.packet, std::max(lanes / 2, 1U) * kPayloadBytes);
    case Family::kPacket:
      return slots.packet;
    case Family::kBulk:
      break;
  }
  return variant == Variant::kRing ? slots.pipe : slots.bulk;
}

/// By family: below this, another block is not worth having.
constexpr std::array<std::uint32_t, 3> kLeastBytesPerLane{2, 4, 16};

struct Cut {
  Grid grid;
  std::uint32_t piece;
  std::uint64_t rounds;
};

/// Adds blocks while each still has a piece worth having, or as `tuned` says. Then it shares out `slice`, the
/// bytes for one peer, evenly among blocks and rounds.
Cut cut(const Machine& machine, Variant variant, std::uint64_t slice, std::optional<Grid> tuned) {
  const Family family = family_of(variant);
  const bool bulk = family == Family::kBulk;
  const auto peers = static_cast<std::uint32_t>(std::max(machine.geometry.ranks() - 1, 1));
  const std::uint32_t crews = family == Family::kWord ? 1 : std::bit_ceil(peers);
  const std::uint32_t lanes = tuned ? std::min(tuned->lanes, machine.lanes) : machine.lanes;
  const std::uint32_t most = largest_piece(machine, variant, lanes);
  const std::uint32_t per_lane = kLeastBytesPerLane.at(static_cast<std::size_t>(family));
  const std::uint32_t grain = std::min(std::max(lanes * per_lane / crews, kLineBytes), most);

  const std::uint64_t wanted = tuned ? tuned->blocks : ceil_div(slice, grain);
  const std::uint64_t blocks = std::min<std::uint64_t>(wanted, machine.geometry.channels());
  const std::uint64_t rounds = ceil_div(slice, blocks * most);
  const std::uint64_t piece = round_up(ceil_div(slice, blocks * rounds), bulk ? kLineBytes : kPayloadBytes);
  // With packets, a lane for each word to be sent and as many again to greet: idle lanes cost time.
  const std::uint64_t useful = std::bit_ceil(std::max<std::uint64_t>(2 * piece / kPayloadBytes * crews, 64));
  return {
      .grid = {static_cast<std::uint32_t>(std::min(blocks, ceil_div(slice, piece))),
               bulk || tuned ? lanes : static_cast<std::uint32_t>(std::min<std::uint64_t>(useful, lanes))},
      .piece = static_cast<std::uint32_t>(piece),
      .rounds = rounds};
}

std::optional<Plan> plan_variant(const Machine& machine, Variant variant, Kind kind, std::uint64_t bytes,
                                 std::optional<Grid> tuned = std::nullopt) {
  if (!implements(variant, kind, machine.geometry.ranks())) return std::nullopt;
  const Shape shape = shape_of(variant, kind, machine.geometry.ranks());
  const auto [grid, piece, rounds] = cut(machine, variant, ceil_div(bytes, shape.slices), tuned);
  if (variant == Variant::kOneShotWord && rounds > 1) return std::nullopt;

  const Prices& prices = machine.prices;
  const bool bulk = family_of(variant) == Family::kBulk;
  const auto size = static_cast<double>(bytes);
  const double wire = bulk ? size : 2 * size;
  const double waiting = (shape.steps * static_cast<double>(rounds) + shape.startup) *
                         (bulk ? prices.bulk_round : prices.packet_hop);
  const double on_links = wire * (prices.one_port ? shape.port : shape.pair) / prices.link_rate;
  const double in_blocks =
      size * shape.touched / (grid.blocks * (bulk ? prices.bulk_rate : prices.packet_rate));
  return Plan{variant,          grid, piece, wire * shape.port, waiting + std::max(on_links, in_blocks),
              tuned.has_value()};
}

/// The ring rounds at every hop. It reduces only when asked for, so that bits never depend on size.
VariantSet fit_for(Kind kind, VariantSet among) {
  return reduces(kind) && among.count() > 1 ? among.reset(static_cast<std::size_t>(Variant::kRing)) : among;
}

std::optional<Plan> follow_rules(const Machine& machine, Kind kind, std::uint64_t bytes) {
  const auto rule = std::ranges::find_if(machine.rules, [&](const Rule& one) {
    return one.kind == kind && one.min_bytes <= bytes && bytes <= one.max_bytes;
  });
  if (rule == machine.rules.end()) return std::nullopt;
  if (!fit_for(kind, machine.choice.preferred)[static_cast<std::size_t>(rule->variant)]) return std::nullopt;
  return plan_variant(machine, rule->variant, kind, bytes, rule->grid);
}

std::optional<Plan> cheapest(const Machine& machine, VariantSet among, Kind kind, std::uint64_t bytes) {
  among = fit_for(kind, among);
  std::optional<Plan> best;
  for (std::size_t i = 0; i < kVariantCount; ++i) {
    if (!among[i]) continue;
    const std::optional<Plan> plan = plan_variant(machine, static_cast<Variant>(i), kind, bytes);
    if (plan && (!best || plan->microseconds < best->microseconds)) best = plan;
  }
  return best;
}

}  // namespace

Plan plan_collective(const Machine& machine, Kind kind, std::uint64_t bytes) {
  if (const auto plan = follow_rules(machine, kind, bytes)) return *plan;
  if (const auto plan = cheapest(machine, machine.choice.preferred, kind, bytes)) return *plan;
  return cheapest(machine, machine.choice.fallback, kind, bytes).value_or(Plan{});  // it has a one-shot
}

Grid plan_bias(const Machine& machine, std::uint64_t bytes) {
  const std::uint64_t blocks = ceil_div(bytes, machine.lanes * kPayloadBytes);
  return {static_cast<std::uint32_t>(std::min<std::uint64_t>(blocks, 1024)), machine.lanes};
}

}  // namespace tutti
