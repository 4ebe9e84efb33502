"""When a workflow is due, from what forerun.toml says."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import msgspec

from forerun.errors import ProjectError
from forerun.project.config import Amount, Config, WorkflowSettings

CONTINUOUS = "continuous"
_UNITS = {
    0.001: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {unit: seconds for seconds, units in _UNITS.items() for unit in units.split()}
_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*")
_BYTES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_COMPARED_PERIODS = 400
_CLOCK_CHANGE = timedelta(hours=3)


class Cron(msgspec.Struct, frozen=True):
    """A time that a clock change skips fires right after it, and one that it repeats fires once."""

    expression: str
    zone: str

    def after(self, moment: datetime) -> Iterator[datetime]:
        """In UTC, where times compare and subtract as they pass."""
        from cronsim import CronSim

        zone = ZoneInfo(self.zone)
        offsets = {(moment + side * _CLOCK_CHANGE).astimezone(zone).utcoffset() for side in (-1, 1)}
        # Started inside a repeated hour, CronSim would give that hour's times again.
        start = moment - _CLOCK_CHANGE if len(offsets) > 1 else moment
        times = (time.astimezone(UTC) for time in CronSim(self.expression, start.astimezone(zone)))
        return (time for time in times if time > moment)

    def latest(self, moment: datetime) -> datetime | None:
        """The last time up to and with `moment`, found going forward so that it agrees with `after`."""
        for doublings in range(29):
            found = None
            for time in self.after(moment - timedelta(seconds=2**doublings)):
                if time > moment:
                    break
                found = time
            if found:
                return found
        return None


class Threshold(msgspec.Struct, frozen=True):
    """So much new data, or so long since the first of it came: whichever is first."""

    rows: float | None = None
    bytes: float | None = None
    seconds: float | None = None

    def is_met(self, rows: float, size: float, seconds: float) -> bool:
        pairs = ((rows, self.rows), (size, self.bytes), (seconds, self.seconds))
        return any(limit is not None and value >= limit for value, limit in pairs)

    def __str__(self) -> str:
        limits = ((self.rows, "rows"), (self.bytes, "bytes"), (self.seconds, "s"))
        return " or ".join(f"{limit:,.10g} {unit}" for limit, unit in limits if limit is not None)


class Timing(msgspec.Struct, frozen=True):
    """All times are in seconds."""

    cron: Cron | None = None
    is_continuous: bool = False
    deadline: float | None = None
    milestones: dict[str, float] = {}
    """By the lower-case name of the output."""
    early: bool = True
    early_at: Cron | None = None
    threshold: Threshold | None = None
    """A continuous workflow's buffer, or what sets off a scheduled one's early runs."""
    retries: int = 0
    retry_delay: float = 0
    timeout: float | None = None

    @property
    def first_limit(self) -> float | None:
        """The deadline, or the earliest milestone."""
        return min((limit for limit in (self.deadline, *self.milestones.values()) if limit is not None), default=None)


class _Reader:
    def __init__(self, config: Config, workflow: str) -> None:
        self._config, self._keys = config, ("workflows", workflow)

    def error(self, message: str, *keys: str, hint: str = "") -> ProjectError:
        return self._config.error(message, *self._keys, *keys, hint=hint)

    def seconds(self, text: str | None, *keys: str) -> float | None:
        if text is None:
            return None
        parts = _SPAN.findall(text.lower())
        if not parts or _SPAN.sub("", text.lower()) or any(unit not in _SECONDS for _, unit in parts):
            hint = 'write it like "30s", "15m", "4h" or "1h30m"'
            raise self.error(f'"{text}" is not a length of time', *keys, hint=hint)
        return sum(float(number) * _SECONDS[unit] for number, unit in parts)

    def cron(self, text: str, key: str) -> Cron:
        from cronsim import CronSimError

        cron = Cron(" ".join(_NICKNAMES.get(text.strip().lower(), text).split()), self._config.settings.timezone)
        try:
            next(cron.after(datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            hint = 'write five fields, such as "0 2 * * *" for 2:00 each day'
            hint += ', or "continuous"' if key == "schedule" else ""
            why = str(error).lower() or "it never comes"
            raise self.error(f'"{text}" is not a schedule: {why}', key, hint=hint) from None
        return cron

    def threshold(self, amount: Amount, key: str) -> Threshold:
        size = re.fullmatch(r"(?i)\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*", str(amount.bytes or 0))
        if not size:
            raise self.error(f'"{amount.bytes}" is not an amount of data', key, "bytes", hint='write it like "10MB"')
        found = Threshold(
            amount.rows, float(size[1]) * _BYTES[size[2].lower()] or None, self.seconds(amount.time, key, "time")
        )
        if found == Threshold():
            raise self.error(f"{key} needs rows, bytes or time", key)
        return found


def _refuse_conflicts(read: _Reader, settings: WorkflowSettings, timing: Timing) -> None:
    given = {"deadline": settings.deadline, "milestones": settings.milestones, "early": settings.early is not True}
    for key in (key for key, value in given.items() if value and not timing.cron):
        if key != "deadline" or not timing.is_continuous:
            raise read.error(f'"{key}" needs a cron schedule', key, hint='add one, such as schedule = "0 2 * * *"')
    if settings.buffer and not timing.is_continuous:
        raise read.error('a buffer needs schedule = "continuous"', "buffer", hint="for a cron schedule, see early")
    for key, seconds in (
        ("deadline", timing.deadline),
        ("timeout", timing.timeout),
        ("milestones", timing.first_limit),
    ):
        if seconds == 0:
            raise read.error(f'"{key}" leaves no time for a run', key)
    if timing.deadline is None:
        return
    for output in (output for output, seconds in timing.milestones.items() if seconds > timing.deadline):
        raise read.error(f'the milestone of "{output}" is later than the deadline', "milestones")
    if timing.is_continuous and timing.threshold and (timing.threshold.seconds or timing.deadline) >= timing.deadline:
        raise read.error(
            "the buffer can hold rows until the deadline has passed", "buffer", hint="give it a shorter time"
        )


def timing_of(config: Config, workflow: str) -> Timing:
    """Raises where a workflow's constraints cannot be read, or conflict."""
    settings, read = config.settings.workflows.get(workflow, WorkflowSettings()), _Reader(config, workflow)
    is_continuous = (settings.schedule or "").strip().lower() == CONTINUOUS
    amount = settings.early if isinstance(settings.early, Amount) else settings.buffer
    timing = Timing(
        read.cron(settings.schedule, "schedule") if settings.schedule is not None and not is_continuous else None,
        is_continuous,
        read.seconds(settings.deadline, "deadline"),
        {name.lower(): read.seconds(text, "milestones", name) or 0 for name, text in settings.milestones.items()},
        settings.early is not False,
        read.cron(settings.early, "early") if isinstance(settings.early, str) else None,
        read.threshold(amount, "buffer" if settings.buffer else "early") if amount else None,
        settings.retries,
        read.seconds(settings.retry_delay, "retry_delay") or 0,
        read.seconds(settings.timeout, "timeout"),
    )
    _refuse_conflicts(read, settings, timing)
    return timing


def refuse_overlap(config: Config, workflow: str, timing: Timing) -> None:
    """A period's outputs cannot be due after the next period has replaced them. Clock changes do not count."""
    longest = max([timing.deadline or 0, *timing.milestones.values()])
    if timing.cron and longest:
        times = islice(Cron(timing.cron.expression, "UTC").after(datetime.now(UTC)), _COMPARED_PERIODS)
        gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
        if gaps and longest > min(gaps):
            message = (
                f"the outputs are due after the next period begins, which can be {timedelta(seconds=min(gaps))} later"
            )
            raise config.error(message, "workflows", workflow, "deadline" if timing.deadline else "milestones")
