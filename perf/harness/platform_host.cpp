// platform.hpp for the host back end.
#include <tutti/stream.h>

#include <cstring>
#include <new>
#include <span>
#include <stdexcept>

#include "harness/api.hpp"
#include "harness/platform.hpp"

namespace tutti::harness {
namespace {

constexpr std::align_val_t kPage{4096};

[[noreturn]] void refuse_graphs() { throw std::runtime_error("the host back end has no graphs"); }

}  // namespace

void reserve_queues(int /*ranks_in_process*/) {}
int device_count() { return 1; }
void use_device(int /*device*/) {}
Device describe_device() { return {"CPU", "host"}; }
std::optional<std::size_t> free_device_memory() { return std::nullopt; }

Buffer allocate(std::size_t bytes, MemoryKind /*kind*/) {
  return {static_cast<std::byte*>(operator new(bytes, kPage)),
          [](std::byte* memory) { operator delete(memory, kPage); }};
}

Stream create_stream() {
  tuttiStream_t stream = nullptr;
  Api{}.check(tuttiStreamCreate(&stream));
  return {stream, [](tuttiStream_t owned) { tuttiStreamDestroy(owned); }};
}

void synchronize(tuttiStream_t stream) { Api{}.check(tuttiStreamSynchronize(stream)); }

void copy(std::byte* to, const std::byte* from, std::size_t bytes, tuttiStream_t stream) {
  synchronize(stream);
  if (bytes != 0) std::memcpy(to, from, bytes);
}

void fill(std::byte* to, std::byte value, std::size_t bytes, tuttiStream_t stream) {
  synchronize(stream);
  std::memset(to, static_cast<int>(value), bytes);
}

void queue_copy(std::byte* to, const std::byte* from, std::size_t bytes, tuttiStream_t stream) {
  copy(to, from, bytes, stream);
}

void increment(std::uint32_t* words, tuttiStream_t stream) {
  const auto add_one = [](void* first) {
    for (std::uint32_t& word : std::span(static_cast<std::uint32_t*>(first), kIncremented)) ++word;
  };
  call_on_host(add_one, words, stream);
}

void call_on_host(void (*function)(void*), void* argument, tuttiStream_t stream) {
  Api{}.check(tuttiStreamLaunchHostFunc(stream, function, argument));
}

void begin_capture(tuttiStream_t /*stream*/) { refuse_graphs(); }
std::function<Graph()> end_capture(tuttiStream_t /*stream*/) { refuse_graphs(); }

}  // namespace tutti::harness
