#include "comm/registry.hpp"

#include <atomic>
#include <numeric>

#include "support/error.hpp"

namespace tutti {
namespace {

using Action = Imports::Request::Action;

/// A peer that does not answer by then is staged to.
constexpr std::chrono::seconds kErrandTime{10};

Registry::Serial next_serial() {
  static std::atomic<Registry::Serial> made{0};
  return made++ % UINT32_MAX + 1;
}

}  // namespace

Registry::Registry(Company& company, Resources& resources, std::string label)
    : company_(company),
      resources_(resources),
      label_(std::move(label)),
      free_rows_(resources.registration_rows) {
  std::iota(free_rows_.rbegin(), free_rows_.rend(), 0);
}

std::vector<std::uint64_t> Registry::share(Serial serial, const Entry& entry) const {
  if (!resources_.direct) fail(ncclInvalidUsage, "the ranks do not map each other's memory");
  std::vector addresses(company_.members().size(), reinterpret_cast<std::uint64_t>(entry.buffer.data()));
  const bool cpu = company_.member(0).device.processor == backend::Processor::kCpu;
  if (cpu && in_one_process(company_.members())) return addresses;

  const std::optional<backend::Allocation>& allocation = entry.allocation;
  if (!allocation || entry.buffer.data() + entry.buffer.size() > allocation->base + allocation->bytes) {
    fail(ncclInvalidUsage, "it does not lie in one allocation that can be shared; take it from ncclMemAlloc");
  }
  if (!resources_.zero_copy.problem.empty() && !backend::is_coherent(entry.buffer.data())) {
    fail(ncclInvalidUsage, "it is neither uncached nor fine-grained, and on {}",
         resources_.zero_copy.problem);
  }
  // Also for peers in this process: what a GPU cannot export, other devices may not reach either.
  const Imports::Request request{Action::kMap, company_.rank(), serial,
                                 backend::export_memory(allocation->base)};
  for (int peer = 0; peer < company_.size(); ++peer) {
    if (company_.is_local(peer)) continue;
    auto errand = bootstrap::Session::errand(company_.member(peer).venue, {kErrandTime});
    addresses[peer] = errand.ask<std::uint64_t>(request) + (entry.buffer.data() - allocation->base);
  }
  return addresses;
}

void Registry::unshare(Serial serial) const {
  for (int peer = 0; peer < company_.size(); ++peer) {
    if (company_.is_local(peer)) continue;
    try {
      bootstrap::Session::errand(company_.member(peer).venue)
          .tell(Imports::Request{Action::kUnmap, company_.rank(), serial});
    } catch (const Error&) {
      continue;  // it has left, and its mapping with it
    }
  }
}

void Registry::write_row(std::uint32_t row, std::vector<std::uint64_t> addresses, Serial serial) const {
  addresses.resize(company_.members().size());
  addresses.push_back(serial);
  auto* to = reinterpret_cast<std::byte*>(resources_.endpoint.registrations + row * addresses.size());
  backend::upload(to, std::as_bytes(std::span(addresses)),
                  backend::create_stream().get());  // the rank's own may hold a kernel that waits
}

std::uint32_t Registry::take_row() {
  const std::scoped_lock lock(mutex_);
  if (free_rows_.empty())
    fail(ncclInvalidUsage, "{} buffers are registered already", resources_.registration_rows);
  const std::uint32_t row = free_rows_.back();
  free_rows_.pop_back();
  return row;
}

Registry::Serial Registry::add(std::span<std::byte> buffer, bool shares) {
  const Serial serial = next_serial();
  Entry entry{buffer, backend::find_allocation(buffer.data())};
  std::string outcome = "for zero copy";
  try {
    if (!shares) fail(ncclInvalidUsage, "NCCL_LOCAL_REGISTER is 0");
    const std::vector<std::uint64_t> addresses = share(serial, entry);
    const std::uint32_t row = take_row();
    write_row(row, addresses, serial);
    entry.row = row;
  } catch (const Error& error) {
    if (shares && resources_.direct && entry.allocation) unshare(serial);
    outcome = fmt::format("to no effect: {}", error.what());
  }
  write_log(LogLevel::kInfo, Topic::kRegistration,
            fmt::format("{}: registered {} bytes {}", label_, buffer.size(), outcome));
  const std::scoped_lock lock(mutex_);
  entries_.emplace(serial, std::move(entry));
  return serial;
}

Registry::Serial Registry::add_window(std::span<std::byte> buffer, bootstrap::Session& session) {
  struct Share {
    std::byte* address;
    std::uint64_t bytes;
    std::uint64_t offset;  ///< in its allocation
    Serial serial;         ///< 0 if it could not be shared
  };
  const Serial serial = add(buffer, true);
  Share own{buffer.data(), buffer.size(), 0, 0};
  {
    const std::scoped_lock lock(mutex_);
    const Entry& entry = entry_of(serial);
    if (entry.allocation) own.offset = buffer.data() - entry.allocation->base;
    if (entry.row) own.serial = serial;
  }

  std::vector<Target> window;
  try {
    for (const Share& share : session.all_gather(own)) {
      const auto rank = static_cast<int>(window.size());
      Target& target =
          window.emplace_back(Target{nullptr, share.bytes, resources_.imports->find(rank, share.serial)});
      if (target.mapping) target.address = target.mapping.get() + share.offset;
      if (rank == company_.rank() || (share.serial != 0 && company_.is_local(rank)))
        target.address = share.address;
    }
  } catch (const Error&) {
    remove(serial);
    throw;
  }
  const std::scoped_lock lock(mutex_);
  entries_.at(serial).window = std::move(window);
  return serial;
}

void Registry::remove(Serial serial) {
  const std::scoped_lock lock(mutex_);
  removed_.emplace(serial, entry_of(serial));
  entries_.erase(serial);
}

void Registry::sweep(const std::function<bool()>& idle) {
  std::map<Serial, Entry> unused;
  if (const std::scoped_lock lock(mutex_); !removed_.empty() && idle()) unused.swap(removed_);
  for (const auto& [serial, entry] : unused) {
    if (!entry.row) continue;
    write_row(*entry.row, {}, 0);
    unshare(serial);
    const std::scoped_lock lock(mutex_);
    free_rows_.push_back(*entry.row);
  }
}

const Registry::Entry& Registry::entry_of(Serial serial) const {
  const auto found = entries_.find(serial);
  if (found == entries_.end())
    fail(ncclInvalidArgument, "the handle is not one that is registered with this communicator");
  return found->second;
}

std::span<std::byte> Registry::buffer(Serial serial) const {
  const std::scoped_lock lock(mutex_);
  return entry_of(serial).buffer;
}

std::byte* Registry::target(Serial window, int peer, std::uint64_t offset, std::uint64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  const Entry& entry = entry_of(window);
  if (entry.window.empty())
    fail(ncclInvalidArgument, "the handle is from ncclCommRegister, and not a window");
  const Target& target = entry.window.at(static_cast<std::size_t>(peer));
  if (offset > target.bytes || bytes > target.bytes - offset) {
    fail(ncclInvalidArgument, "{} bytes at offset {} do not fit the window of rank {}, which has {}", bytes,
         offset, peer, target.bytes);
  }
  if (bytes == 0) return nullptr;
  if (target.address == nullptr) {
    fail(ncclInvalidUsage,
         "the window of rank {} could not be mapped; it needs coherent memory, as from ncclMemAlloc, and "
         "peer access "
         "(NCCL_DEBUG=INFO says which is amiss)",
         peer);
  }
  return target.address + offset;
}

std::optional<Offer> Registry::offer(const std::byte* begin, std::uint64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [serial, entry] : entries_) {
    const std::byte* first = entry.buffer.data();
    if (!entry.row || begin < first || begin + bytes > first + entry.buffer.size()) continue;
    // If the memory was freed without a word, peers still map what was there before.
    if (entry.allocation &&
        backend::find_allocation(begin).value_or(backend::Allocation{}).id != entry.allocation->id)
      continue;
    return Offer{static_cast<std::uint64_t>(begin - first), *entry.row, serial};
  }
  return std::nullopt;
}

std::size_t Registry::size() const {
  const std::scoped_lock lock(mutex_);
  return entries_.size();
}

}  // namespace tutti
