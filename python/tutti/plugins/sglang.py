"""The plug-in for SGLang. Every SGLang process imports this module, so while it is off it imports nothing else."""

from tutti.plugins import _settings


def register() -> None:
    """The entry point in sglang.srt.plugins."""
    if _settings.enabled():
        import tutti.plugins._sglang_hooks  # noqa: F401
