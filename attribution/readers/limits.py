"""The limits on what is read. Each is refused by the name of its setting."""

from typing import Any

from attribution.core import LogError, Settings


class TooLargeError(LogError):
    """A file that was refused unread, so it may or may not be a log."""


def most_bytes(settings: Settings) -> int:
    return int(settings.max_file_mb * 1e6)


def check_size(size: int, source: str, settings: Settings, unpacked: bool = False) -> None:
    if size > most_bytes(settings):
        limit = f"{settings.max_file_mb:g} MB{' once unpacked' if unpacked else ''}"
        raise TooLargeError(source, f"is larger than the limit of {limit}. Split it, or raise MISSTEP_MAX_FILE_MB.")


def check_length(steps: int, source: str, settings: Settings) -> None:
    if steps > settings.max_steps:
        limit = f"{settings.max_steps:,}"
        raise LogError(source, f"has {steps:,} steps, over the limit of {limit}. Raise MISSTEP_MAX_STEPS to read it.")


def check_nesting(value: Any, source: str, settings: Settings) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(settings.max_nesting):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, (dict, list))]
        if not level:
            return
    raise too_deep(source, settings)


def too_deep(source: str, settings: Settings) -> LogError:
    limit = settings.max_nesting
    return LogError(source, f"is nested more than {limit} levels deep. Raise MISSTEP_MAX_NESTING to read it.")
