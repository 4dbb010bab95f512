#!/usr/bin/env bash
# Every file that calls HIP or has kernels must compile against another version of HIP. No code is generated.
# BUILD is configured for that version with Ninja and without unity sources. It need not be built.
#
#   tests/amd/headers_test.sh BUILD MAJOR_VERSION
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

(($# == 2)) || die "name a build folder and HIP's major version"
cd "$1"

# Another HIP in /usr/include could come first on the search path.
printf '#include <hip/hip_version.h>\nstatic_assert(HIP_VERSION_MAJOR == %d);\n' "$2" >expected_hip.hpp

callers=$(grep -rlE --include='*.cpp' '\bhip(blas)?[A-Z]' "$source_dir"/{src,transports,perf,tools})
commands=$(ninja -t commands | grep -F -e ' -x hip ' -e "$callers")
say "Compiling $(wc -l <<<"$commands") files against HIP $2"
xargs -d '\n' -P "$(nproc)" -I COMMAND sh -c 'COMMAND -include expected_hip.hpp' <<<"${commands// -c / -fsyntax-only }"
