"""Times and spans in few words."""

from __future__ import annotations

from datetime import datetime, tzinfo

from forerun.show.tables import duration

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def span(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 60:
        return duration(seconds)
    words, rest = list[str](), int(seconds)
    for size, unit in (*_UNITS, (1, "s")):
        number, rest = divmod(rest, size)
        if number or words:
            words.append(f"{number} {unit}" * bool(number))
    return " ".join(filter(None, words[:2]))


def relative(at: float, now: float) -> str:
    """To the minute, so that what shows it changes seldom."""
    seconds = abs(at - now) // 60 * 60
    if not seconds:
        return "within a minute" if at > now else "just now"
    return f"in {span(seconds)}" if at > now else f"{span(seconds)} ago"


def moment(at: float, zone: tzinfo, seconds: bool = False) -> str:
    """Without the date where that is today's."""
    time = datetime.fromtimestamp(at, zone)
    return time.strftime("%d %b " * (time.date() != datetime.now(zone).date()) + "%H:%M" + ":%S" * seconds)
