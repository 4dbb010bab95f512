// Host memory that other processes can map.
//
// The segments are System V ones, marked for removal as soon as they are made; Linux lets peers attach
// all the same. So nothing outlives a job however it ends, and the size of /dev/shm does not matter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tutti {

/// Plain data: ranks exchange it.
struct SegmentName {
  std::int64_t id = 0;
  std::uint64_t ipc_namespace = 0;  ///< in another one, the same number is another segment
};

struct Detach {
  void operator()(std::byte* address) const;
};
using Attachment = std::unique_ptr<std::byte, Detach>;

struct Segment {
  SegmentName name;
  Attachment memory;
};

/// Zeroed, and closed to other users. It lasts while it is attached anywhere.
Segment create_segment(std::size_t bytes);

/// Throws ncclRemoteError if its maker has let go of it.
Attachment attach_segment(const SegmentName& name);

}  // namespace tutti
