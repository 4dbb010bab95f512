// Finds the HIP runtime at first use, on the amd back end. Linking against one would load a second runtime
// into a program that bundles its own, as PyTorch's wheels do.
#pragma once

namespace tutti::backend {

/// Looks up a function in the process's HIP runtime. The first call chooses the runtime and registers the
/// kernels with it. Throws if there is no usable runtime; the next call then searches again.
void* hip_function(const char* name);

}  // namespace tutti::backend
