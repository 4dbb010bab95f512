#include "connect/imports.hpp"

#include <chrono>
#include <cstring>

#include "bootstrap/protocol.hpp"
#include "support/error.hpp"

namespace tutti {

std::vector<std::byte> Imports::serve(std::span<const std::byte> request) {
  Request wish;
  if (request.size() != sizeof wish) fail(ncclInvalidUsage, "the ranks run different builds of Tutti");
  std::memcpy(static_cast<void*>(&wish), request.data(), sizeof wish);

  if (wish.action == Request::Action::kUnmap) {
    const std::scoped_lock lock(mutex_);
    unmapping_.remove_if(
        [](const auto& task) { return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    // Unmapping may wait for the device, where a kernel may wait for a rank whose next errand is a kMap.
    bool done = true;
    if (auto entry = mapped_.extract({wish.owner, wish.serial})) {
      unmapping_.push_back(
          std::async(std::launch::async, [device = device_, memory = std::move(entry.mapped())]() mutable {
            backend::set_thread_device(device);
            memory.reset();
          }));
      const bool alone =
          unmapping_.size() == 1;  // or it would wait behind those, and so would the next errand
      done = alone && unmapping_.back().wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
    }
    return {std::byte{done}};
  }

  backend::set_thread_device(device_);
  const std::shared_ptr<std::byte> memory = backend::import_memory(wish.handle);
  const std::scoped_lock lock(mutex_);
  mapped_[{wish.owner, wish.serial}] = memory;
  const auto address = reinterpret_cast<std::uint64_t>(memory.get());
  const auto answer = bootstrap::bytes_of(address);
  return {answer.begin(), answer.end()};
}

std::shared_ptr<std::byte> Imports::find(int owner, std::uint32_t serial) {
  const std::scoped_lock lock(mutex_);
  const auto entry = mapped_.find({owner, serial});
  return entry != mapped_.end() ? entry->second : nullptr;
}

}  // namespace tutti
