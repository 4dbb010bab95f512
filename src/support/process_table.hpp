// Finds the objects that the threads of a process share, for as long as any of them owns one.
#pragma once

#include <pthread.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace tutti {

template <class T>
class ProcessTable {
 public:
  /// Returns `use(entry)` for the std::weak_ptr<T> under `key`, which is empty at first. Calls do not
  /// overlap.
  template <class Use>
  static auto with_entry(const std::string& key, Use use) {
    ProcessTable& table = instance();
    const std::scoped_lock lock(table.mutex_);
    std::erase_if(table.entries_, [](const auto& entry) { return entry.second.expired(); });
    return use(table.entries_[key]);
  }

 private:
  /// Never destroyed, because threads may use it while the process exits. A forked child does not inherit the
  /// objects' threads, so it starts with an empty table.
  static ProcessTable& instance() {
    static auto* table = new ProcessTable;
    [[maybe_unused]] static const int hook =
        pthread_atfork(nullptr, nullptr, [] { std::construct_at(table); });
    return *table;
  }

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<T>> entries_;
};

}  // namespace tutti
