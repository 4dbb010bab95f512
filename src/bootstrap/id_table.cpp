#include "bootstrap/id_table.hpp"

#include "support/process.hpp"

namespace tutti::bootstrap {

std::optional<Invitation> IdTable::add() {
  Invitation invitation = first_;
  invitation.secret = {random_word(), random_word()};
  invitation.meeting = random_word();
  const std::scoped_lock lock(mutex_);
  if (secrets_.empty()) return std::nullopt;
  secrets_.emplace(invitation.meeting, invitation.secret);
  return invitation;
}

std::optional<Secret> IdTable::secret_of(std::uint64_t meeting) const {
  const std::scoped_lock lock(mutex_);
  const auto found = secrets_.find(meeting);
  return found != secrets_.end() ? std::optional(found->second) : std::nullopt;
}

bool IdTable::empty() const {
  const std::scoped_lock lock(mutex_);
  return secrets_.empty();
}

void IdTable::remove(std::uint64_t meeting) {
  const std::scoped_lock lock(mutex_);
  secrets_.erase(meeting);
}

void IdTable::clear() {
  const std::scoped_lock lock(mutex_);
  secrets_.clear();
}

}  // namespace tutti::bootstrap
