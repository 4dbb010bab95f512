#include "audit/compression.hpp"

#include <zlib.h>
#include <zstd.h>

namespace tutti::audit {
namespace {

struct ByteCounts {
  std::uint64_t read;
  std::uint64_t written;
};

[[noreturn]] void refuse_stream(std::string_view reason) {
  refuse("truncated or damaged: a bundle does not decompress ({})", reason);
}

ByteCounts decode_zlib(Bytes from, std::span<char> to) {
  uLong read = from.size();
  uLongf written = to.size();
  const int status = uncompress2(reinterpret_cast<Bytef*>(to.data()), &written,
                                 reinterpret_cast<const Bytef*>(from.data()), &read);
  if (status != Z_OK) refuse_stream(zError(status));
  return {read, written};
}

ByteCounts decode_zstd(Bytes from, std::span<char> to) {
  const auto checked = [](std::size_t result) {
    if (ZSTD_isError(result) != 0) refuse_stream(ZSTD_getErrorName(result));
    return result;
  };
  const std::size_t read = checked(ZSTD_findFrameCompressedSize(from.data(), from.size()));
  return {read, checked(ZSTD_decompress(to.data(), to.size(), from.data(), read))};
}

ByteCounts decode(Method method, Bytes from, std::span<char> to) {
  switch (method) {
    case Method::kZlib:
      return decode_zlib(from, to);
    case Method::kZstd:
      return decode_zstd(from, to);
  }
  refuse("a bundle is compressed by method {}, which is neither zlib nor zstd", static_cast<int>(method));
}

}  // namespace

Decompressed decompress(Bytes bytes, std::uint64_t max_bytes) {
  Reader header(bytes, "a compressed bundle's header", kCompressedMagic.size());
  const auto version = header.take<std::uint16_t>();
  if (version < 1 || version > 3) refuse("a compressed bundle has version {}; 1 to 3 are known", version);
  const auto method = header.take<Method>();
  const auto take_size = [&]() -> std::uint64_t {
    return version < 3 ? header.take<std::uint32_t>() : header.take<std::uint64_t>();
  };
  const bool has_total = version > 1;
  if (has_total) bytes = slice(bytes, 0, take_size(), "a compressed bundle");
  const std::uint64_t size = take_size();
  header.take<std::uint64_t>();  // the hash
  if (header.offset() > bytes.size()) refuse("damaged: a compressed bundle is shorter than its header");
  if (size > max_bytes)
    refuse("a bundle of {} bytes exceeds the limit of {} on decompression", size, max_bytes);

  // Left uninitialised, so that an overstated size in the header commits no memory.
  auto storage = std::make_unique_for_overwrite<char[]>(size);
  const std::span<char> contents(storage.get(), size);
  const ByteCounts counts = decode(method, bytes.subspan(header.offset()), contents);
  if (counts.written != size) refuse_stream(fmt::format("it gives {} bytes of {}", counts.written, size));
  return {std::move(storage), contents, has_total ? bytes.size() : header.offset() + counts.read};
}

}  // namespace tutti::audit
