#include "plan/shapes.hpp"

#include <algorithm>

#include "support/math.hpp"

namespace tutti {
namespace {

Shape ring_shape(Kind kind, const Placement& placement) {
  const double p = placement.ranks();
  const double least = 2 * (p - 1) / p;
  Shape shape{1, p - 1, p - 1, 3 * p, p, 1};
  if (has_root(kind)) shape = {1, 1, 1, 3, 1, p - 1};
  if (kind == Kind::kAllReduce)
    shape = {static_cast<std::uint32_t>(p), least, least, 3 * least + 1, 2 * p - 1, 1};
  if (placement.hosts() > 1)
    shape.across = {shape.port, shape.steps - 1, has_root(kind) ? placement.hosts() : 0.0};
  return shape;
}

Shape hierarchical_shape(Kind kind, const Placement& placement) {
  const auto rails = static_cast<std::uint32_t>(placement.min_local_ranks());
  const double r = rails;
  const double h = placement.hosts();
  const double others = placement.max_local_ranks() - 1;
  const double within = (others + r - 1) / r;
  const double pair = others > 0 ? 2 / r : 0;
  if (has_root(kind)) return {rails, pair, within, 2 * within + 3 / r, r, 0, {1 / r, 0, h - 1}};
  if (kind == Kind::kAllReduce) {
    const double across = 2 * (h - 1) / h / r;
    return {rails * static_cast<std::uint32_t>(h),
            pair,
            within,
            2 * within + 3 * across + 1 / r,
            2 * h * r - 1,
            0,
            {across, 2 * (h - 1)}};
  }
  const double parts = ceil_div(placement.max_local_ranks(), placement.min_local_ranks()) * h;  // on one rail
  const double across = parts - parts / h;
  return {1, others > 0 ? parts : 0, parts * others, parts * (2 * others + 3), parts * r,
          0, {across, across}};
}

Shape tree_shape(Kind kind, const Placement& placement) {
  double depth = 0;
  for (int host = placement.hosts() - 1; host >= 2; host = RankMap::parent_of(host)) ++depth;
  const double fan = std::min(placement.hosts() - 1, RankMap::kTreeArity + 1);
  const double others = placement.max_local_ranks() - 1;
  const double local = others > 0 ? 2 : 0;
  const double touched = fan + others + 1;
  if (has_root(kind)) return {1, local / 2, others, touched, 1, local, {fan, 0, 2 * depth + 1, fan}};
  return {1, local / 2, others, 2 * touched + 1, 2 + local, 0, {fan, 2 * depth + 1, 0, fan}};
}

Shape all_pairs_shape(Kind kind, const Placement& placement) {
  const double p = placement.ranks();
  const bool sliced = reduces(kind) && !input_is_split(kind);
  const double each = sliced ? 2 / p : 1;
  const double strangers = p - placement.min_local_ranks();
  return {sliced ? static_cast<std::uint32_t>(p) : 1,
          placement.max_local_ranks() > 1 ? each : 0,
          each * (placement.max_local_ranks() - 1),
          4 * each * p,
          2 * p - 1,
          0,
          {each * strangers, sliced ? 2.0 : 1.0, 0, strangers}};
}

}  // namespace

Shape shape_of(Variant variant, Kind kind, const Placement& placement) {
  const auto slices = static_cast<std::uint32_t>(placement.ranks());
  const double p = slices;
  const double least = 2 * (p - 1) / p;
  const double copying = has_root(kind) ? 2 * p : 4 * p - 2;
  const double reducing = has_root(kind) ? p + 1 : 3 * p - 1;
  const double one_shot = reduces(kind) ? reducing : copying;
  switch (variant) {
    case Variant::kOneShotWord:
      return {1, 1, p - 1, 2 * p, 1, 0};
    case Variant::kOneShotPacket:  // its longer path costs as much as a hop
      return {1, 1, p - 1, one_shot, 1, 1};
    case Variant::kOneShotBulk:  // with a root, a round has one stage of the two
      return {1, 1, p - 1, one_shot, has_root(kind) ? 0.5 : 1, has_root(kind) ? 0.5 : 0};
    case Variant::kTwoShotPacket:
      return {slices, 2 / p, least, 2 * least + 2, 2, 1};
    case Variant::kTwoShotBulk:
      return {slices, 2 / p, least, 2 * least + 2, 1, 1};
    case Variant::kRing:
      return ring_shape(kind, placement);
    case Variant::kHierarchical:
      return hierarchical_shape(kind, placement);
    case Variant::kTree:
      return tree_shape(kind, placement);
    case Variant::kAllPairs:
      break;
  }
  return all_pairs_shape(kind, placement);
}

}  // namespace tutti
