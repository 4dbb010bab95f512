// Devices, buffers, streams and graphs, with one interface for the GPU and host back ends. Functions act on
// the current device and throw std::runtime_error.
#pragma once

#include <tutti/backend.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace tutti::harness {

inline constexpr bool kOnGpu = !TUTTI_BACKEND_HOST;

/// Asks the runtime for enough hardware queues, unless the user has set the number. Call it before any other
/// function here. Ranks that share a GPU and a hardware queue can deadlock.
void reserve_queues(int ranks_in_process);

/// 1 on the host back end; 0 where there is no GPU.
int device_count();
void use_device(int device);

struct Device {
  std::string name;
  std::string bus_id;
  bool fnuz = false;
};
Device describe_device();

/// Nothing on the host back end.
std::optional<std::size_t> free_device_memory();

enum class MemoryKind : std::uint8_t { kCoarse, kFine, kHost, kManaged };

using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;
Buffer allocate(std::size_t bytes, MemoryKind kind = MemoryKind::kCoarse);

using Stream = std::unique_ptr<std::remove_pointer_t<tuttiStream_t>, void (*)(tuttiStream_t)>;
Stream create_stream();
void synchronize(tuttiStream_t stream);

// copy() works in any direction. Both are ordered after the work on `stream`, and block until done.
void copy(std::byte* to, const std::byte* from, std::size_t bytes, tuttiStream_t stream);
void fill(std::byte* to, std::byte value, std::size_t bytes, tuttiStream_t stream);

/// A device-to-device copy. Asynchronous, except on the host back end.
void queue_copy(std::byte* to, const std::byte* from, std::size_t bytes, tuttiStream_t stream);

/// increment() stands in for an application's kernel between collectives: it adds 1 to kIncremented words.
inline constexpr std::size_t kIncremented = 256;
void increment(std::uint32_t* words, tuttiStream_t stream);

/// Enqueues a host function, which a thread of the runtime calls.
void call_on_host(void (*function)(void*), void* argument, tuttiStream_t stream);

/// Launches a captured graph on a stream. There are no graphs on the host back end.
using Graph = std::function<void(tuttiStream_t)>;
void begin_capture(tuttiStream_t stream);
/// Returns a function that instantiates the graph. Call it only after all captures of this thread have ended.
std::function<Graph()> end_capture(tuttiStream_t stream);

}  // namespace tutti::harness
