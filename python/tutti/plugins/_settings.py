"""The plug-ins' environment variables. As in the library, case, spaces and quotes do not matter, and empty is unset."""

import os
import re


def _read(name: str, pattern: str, accepted: str) -> re.Match[str] | None:
    text = os.environ.get(name, "").strip().strip("\"'").strip()
    match = re.fullmatch(pattern, text, re.IGNORECASE)
    if text and not match:
        raise ValueError(f'{name} is "{text}"; it accepts {accepted}')
    return match


def enabled() -> bool:
    match = _read("TUTTI_PLUGIN", "(1|true|yes|on)|0|false|no|off", "0 or 1")
    return bool(match and match[1])


def bits() -> int | None:
    match = _read("TUTTI_PLUGIN_BITS", "([84])|0", "8, 4 or 0")
    return int(match[1]) if match and match[1] else None


def bits_from() -> int:
    match = _read("TUTTI_PLUGIN_BITS_FROM", "[0-9]+", "bytes, such as 262144")
    return int(match[0]) if match else 1 << 20
