#!/usr/bin/env python3
"""Fails if a source file of the library includes one from a higher layer.

tools/check_layers.py [SOURCE_DIR]
"""

import pathlib
import re
import sys
from collections.abc import Iterator

# From the top. A folder may include itself and those after it.
LAYERS = (
    "src/api",
    "src/batch",
    "src/overlap",
    "src/comm",
    "src/launch",
    "src/connect",
    "src/health",
    "src/ranks",
    "src/trace",
    "transports",
    "src/bootstrap",
    "src/backend",
    "src/settings",
    "src/plan",
    "src/kernels",
    "src/algorithms",
    "src/device",
    "src/topology",
    "src/layout",
    "src/support",
)
INCLUDE_PATH = ("src", "transports")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(root: pathlib.Path, file: pathlib.Path) -> str | None:
    return next((layer for layer in LAYERS if file.is_relative_to(root / layer)), None)


def find_faults(root: pathlib.Path, file: pathlib.Path) -> Iterator[str]:
    own = layer_of(root, file)
    if own is None:
        yield f"{file.relative_to(root)}: its folder is not among the layers"
        return
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        candidates = [folder / include[1] for folder in (file.parent, *(root / path for path in INCLUDE_PATH))]
        other = next((layer_of(root, path.resolve()) for path in candidates if path.is_file()), None)
        if other is not None and LAYERS.index(other) < LAYERS.index(own):
            yield f"{file.relative_to(root)}:{number}: includes {include[1]}, but {other} is above {own}"


def main() -> None:
    root = pathlib.Path(sys.argv[1] if len(sys.argv) > 1 else pathlib.Path(__file__).parents[1]).resolve()
    files = sorted(
        file for path in INCLUDE_PATH for glob in ("*.[ch]pp", "*.hip") for file in (root / path).rglob(glob)
    )
    if not files:
        sys.exit(f"{root} has no sources")
    if faults := [fault for file in files for fault in find_faults(root, file)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
