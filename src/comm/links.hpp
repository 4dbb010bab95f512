// A link may claim to work and yet lose writes, as behind an IOMMU or a PCIe switch that is set up badly.
// So before any kernel waits on one, each is made to carry data.
#pragma once

#include <optional>

#include "transport.hpp"

namespace tutti {

/// Collective. A kernel of each rank writes to every window in `windows` that is not null, which holds both
/// ways for each pair. All ranks get the same answer, and the windows are zero again. No kernel waits.
std::optional<transport::Refusal> test_links(const transport::Request& request,
                                             const std::vector<std::byte*>& windows);

}  // namespace tutti
