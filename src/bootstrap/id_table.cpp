#include "bootstrap/id_table.hpp"

#include "support/process.hpp"

namespace tutti::bootstrap {

std::optional<BootstrapHandle> IdTable::add() {
  BootstrapHandle handle = first_;
  handle.secret = {random_word(), random_word()};
  handle.exchange_id = random_word();
  const std::scoped_lock lock(mutex_);
  if (secrets_.empty()) return std::nullopt;
  secrets_.emplace(handle.exchange_id, handle.secret);
  return handle;
}

std::optional<Secret> IdTable::secret_of(std::uint64_t exchange_id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = secrets_.find(exchange_id);
  return found != secrets_.end() ? std::optional(found->second) : std::nullopt;
}

bool IdTable::empty() const {
  const std::scoped_lock lock(mutex_);
  return secrets_.empty();
}

void IdTable::remove(std::uint64_t exchange_id) {
  const std::scoped_lock lock(mutex_);
  secrets_.erase(exchange_id);
}

void IdTable::clear() {
  const std::scoped_lock lock(mutex_);
  secrets_.clear();
}

}  // namespace tutti::bootstrap
