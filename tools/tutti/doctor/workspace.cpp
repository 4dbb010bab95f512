#include "doctor/workspace.hpp"

#include <fmt/core.h>

#include <cmath>
#include <stdexcept>

#include "harness/exact.hpp"
#include "support/math.hpp"

namespace tutti::doctor {
namespace {

constexpr std::size_t kAlignment = 256;

std::string describe(const harness::Case& call) {
  return fmt::format("{} of {} {}", harness::name_of(call.pattern), call.count,
                     harness::kTypeNames.at(call.type));
}

}  // namespace

const harness::Numbers& Workspace::numbers(ncclDataType_t type) {
  if (const auto found = numbers_.find(type); found != numbers_.end()) return found->second;
  return numbers_.try_emplace(type, type, rank_->fnuz()).first->second;
}

std::uint64_t Workspace::next_seed() { return seed_ = hash_combine(seed_, 0); }

std::byte* Workspace::add_buffer(std::span<const std::byte> contents) {
  const std::size_t guard = harness::guard_bytes(contents.size(), rank_->ranks());
  const std::size_t taken = round_up(contents.size() + guard, kAlignment);
  if (taken > kBytes - used_)
    throw std::runtime_error("the doctor's buffers are too small for so many ranks");
  std::byte* data = memory_ + std::exchange(used_, used_ + taken);
  harness::copy(data, contents.data(), contents.size(), rank_->stream());
  guards_.emplace_back(data + contents.size(), guard, harness::guard_value(rank_->number()), rank_->stream());
  return data;
}

std::byte* Workspace::add_input(ncclDataType_t type, const Elements& elements) {
  const harness::Numbers& format = numbers(type);
  std::vector<std::byte> bytes(elements.size() * format.size());
  for (std::size_t i = 0; i < elements.size(); ++i) format.store(bytes.data(), i, elements[i]);
  return add_buffer(bytes);
}

std::byte* Workspace::add_output(Expectation expectation) {
  // Start far from each expected value: flip the top bit of the exponent, and the lowest bit.
  const harness::Bits flipped = harness::Bits{1} << (8 * numbers(expectation.call.type).size() - 2) | 1;
  Elements poison = expectation.elements;
  for (harness::Bits& element : poison) element ^= flipped;
  std::byte* data = add_input(expectation.call.type, poison);
  outputs_.push_back({data, std::move(expectation)});
  return data;
}

std::size_t Workspace::count_wrong(const Output& output) {
  const auto& [call, elements, tolerance] = output.expectation;
  const harness::Numbers& format = numbers(call.type);
  std::vector<std::byte> bytes(elements.size() * format.size());
  harness::copy(bytes.data(), output.data, bytes.size(), rank_->stream());
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const harness::Bits found = format.load(bytes.data(), i);
    if (harness::is_acceptable(format, call, found, elements[i])) continue;
    const double wanted = format.decode(elements[i]);
    const bool near = std::abs(format.decode(found) - wanted) < tolerance * std::max(std::abs(wanted), 1.0);
    if (!near) ++wrong;
  }
  return wrong;
}

void Workspace::verify() {
  rank_->synchronize();
  const auto note = [&](std::size_t count, const char* what, const harness::Case& call) {
    if (count != 0 && fault_.empty())
      fault_ = fmt::format("{} on rank {} after {}: {}", what, rank_->number(), describe(call), count);
  };
  for (const Output& output : outputs_) note(count_wrong(output), "wrong elements", output.expectation.call);
  std::size_t changed = 0;
  for (const harness::Guard& guard : guards_) changed += guard.changed_bytes();
  note(changed, "bytes written past a buffer", outputs_.at(0).expectation.call);
  clear();
}

void Workspace::clear() {
  outputs_.clear();
  guards_.clear();
  used_ = 0;
}

void Workspace::throw_if_wrong() const {
  if (!fault_.empty()) throw std::runtime_error(fault_);
}

Workspaces::Workspaces(RankGroup& group, const std::vector<harness::Buffer>& memory, std::uint64_t seed)
    : group_(&group) {
  for (const Rank& rank : group.ranks()) all_.emplace_back(rank, memory.at(all_.size()).get(), seed);
}

void Workspaces::each(const std::function<void(Workspace&)>& body) {
  group_->each([&](const Rank& rank) { body(all_.at(rank.number())); });
}

void Workspaces::throw_if_wrong() const {
  for (const Workspace& workspace : all_) workspace.throw_if_wrong();
}

}  // namespace tutti::doctor
