"""Define the user-facing exception, and helpers that format its messages."""

from collections.abc import Iterable

MAX_SUMMARY_LENGTH = 200


class CapmakeError(Exception):
    """An error that the user can fix. Its message is printed without a traceback."""


def format_truncated_list(names: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `names` with commas, and append the count of the remaining ones."""
    texts = list(map(str, names))
    summary = ", ".join(texts[:max_count]) or "none"
    if len(texts) > max_count:
        summary += f" and {len(texts) - max_count:,} more"
    return summary


def format_unknown_choice(kind: str, name: object, choices: Iterable[str]) -> str:
    return f"unknown {kind} {name!r}; choose from {', '.join(choices) or 'nothing'}"


def summarize_exception(error: Exception) -> str:
    """Return the message of `error` on one line, truncated to MAX_SUMMARY_LENGTH characters."""
    return " ".join(str(error).split())[:MAX_SUMMARY_LENGTH]


def check_format(version: object, supported_version: int, source: object) -> None:
    """Raise CapmakeError, naming `source`, if the stored format `version` is not `supported_version`."""
    if version == supported_version:
        return
    remedy = "Upgrade capmake"
    if isinstance(version, int) and version < supported_version:
        remedy = "Make it again"
    raise CapmakeError(f"{source} has format version {version}, and this capmake reads {supported_version}. {remedy}.")
