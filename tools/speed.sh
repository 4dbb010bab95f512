#!/usr/bin/env bash
# Installs what is missing, builds Tutti, times it beside a peer, and writes a table and plots.
#
#   tools/speed.sh [--peer LIB.so] [FLAG...]    # --help lists the flags
#
#   BUILD_DIR  where to build (default build)
#   BACKEND    amd, nvidia or host (default: the one whose GPU is present, else host)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

directory=${BUILD_DIR:-$source_dir/build}
need_build_tools
python=python3
if ! "$python" -c 'import matplotlib' 2>/dev/null; then
  need python3-matplotlib
  python=/usr/bin/python3
fi
build "$directory" perf_programs ${BACKEND:+"-DTUTTI_BACKEND=$BACKEND"}
exec "$python" "$source_dir/tools/speed/main.py" --programs "$directory/bin" --backend "$(backend_of "$directory")" \
  --output "$directory/speed" "$@"
