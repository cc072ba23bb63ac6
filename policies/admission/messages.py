"""A verdict as the lines that a client is shown, with the most important lines first."""

from sandkeeper.policies.admission.request import Verdict

MAX_LINES = 50
_LINE_LENGTH = 1000
# The API server passes on 4,096 characters of warnings for one request, its own included.
_ROOM_FOR_WARNINGS = 3800
# When they do not fit, it also cuts each warning to this length.
_SHORT_LENGTH = 256


def fault_lines(verdict: Verdict) -> list[str]:
    lines = [_line(str(fault), _LINE_LENGTH) for fault in verdict.faults[:MAX_LINES]]
    return _with_rest(lines, len(verdict.faults))


def warning_lines(verdict: Verdict) -> list[str]:
    """Skipped checks come first: without that line, silence would look like approval."""
    texts = [f"not checked: {what}" for what in verdict.unchecked]
    texts += map(str, verdict.warnings[:MAX_LINES])
    lines = [_line(text, _LINE_LENGTH) for text in texts[:MAX_LINES]]
    if sum(map(len, lines)) > _ROOM_FOR_WARNINGS:
        lines = [_line(line, _SHORT_LENGTH) for line in lines]
    while sum(map(len, lines)) > _ROOM_FOR_WARNINGS:
        lines.pop()
    return _with_rest(lines, len(verdict.unchecked) + len(verdict.warnings))


def _with_rest(lines: list[str], total: int) -> list[str]:
    return lines + ([f"and {total - len(lines)} more"] if total > len(lines) else [])


def _line(text: str, length: int) -> str:
    text = text if len(text) <= length else f"{text[: length - 3]}..."
    # The API server drops a warning that has a control character.
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
