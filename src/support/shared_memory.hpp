// Host memory that other processes can map.
//
// Segments are System V shared memory, marked for removal as soon as they are created; Linux still lets peers
// attach. So no segment outlives the job, however the job ends, and the size of /dev/shm is irrelevant.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tutti {

/// Plain data: ranks exchange it.
struct SegmentName {
  std::int64_t id = 0;
  std::uint64_t ipc_namespace = 0;  ///< `id` is valid only within this IPC namespace
};

struct Detach {
  void operator()(std::byte* address) const;
};
using Attachment = std::unique_ptr<std::byte, Detach>;

struct Segment {
  SegmentName name;
  Attachment memory;
};

/// The segment is zeroed and inaccessible to other users. It exists while any process has it attached.
Segment create_segment(std::size_t bytes);

/// Throws ncclRemoteError if the segment no longer exists because its creator has detached.
Attachment attach_segment(const SegmentName& name);

}  // namespace tutti
