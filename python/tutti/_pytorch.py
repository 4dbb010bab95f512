"""Refuses a PyTorch that is too old, which would otherwise fail in some later call or hang."""

import torch


def require(module: str, major: int, minor: int) -> None:
    """A pre-release counts as its release: builds from source, as in ROCm's containers, have such versions."""
    if tuple(map(int, torch.__version__.split(".")[:2])) < (major, minor):
        raise ImportError(f"{module} needs PyTorch {major}.{minor} or later, and this is {torch.__version__}")
