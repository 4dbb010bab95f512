// `tutti audit`: checks the resource use of the AMD kernels in a binary.
#pragma once

#include <string>

namespace tutti::command {

struct AuditOptions {
  std::string binary;
  std::string extract_to;  ///< if given, a folder for the code objects
  bool strict = false;     ///< no scratch at all
  bool json = false;
};

/// Reports on every AMD kernel. Returns 1 if one has a violation, and 2 if the file cannot be audited.
int audit(const AuditOptions& options);

}  // namespace tutti::command
