"""Crontab expressions, in the form that means the same to Kubeflow's and Argo's cron library."""

import itertools
import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from sparring.common.errors import InputError

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = (
    "Give crontab's five fields (minute 0-59, hour 0-23, day of month 1-31, month 1-12, day of "
    f"week 0-7), such as '0 2 * * *', or one of {', '.join(_MACROS)}."
)
# Leaves out `L`, `W`, `#` and `?`, which neither crontab nor Kubeflow shares with other dialects.
_VALUE = r"([0-9]{1,2}|[A-Za-z]{3})"
_TERM = rf"(\*|{_VALUE}(-{_VALUE})?)(/[0-9]{{1,2}})?"


def portable_cron(expression: str) -> str:
    fields = _MACROS.get(expression.strip().lower(), expression).split()
    refusal = f"The schedule {expression!r} cannot be used"
    if len(fields) != 5:
        hint = " Leave out the seconds." if len(fields) == 6 else ""
        raise InputError(f"{refusal}. {_FORM}{hint}")
    for field in fields:
        if not re.fullmatch(rf"{_TERM}(,{_TERM})*", field):
            raise InputError(f"{refusal}: {field!r} is not a crontab field. {_FORM}")
    try:
        parsed = CronSim(" ".join(fields), datetime.now(UTC))
    except CronSimError as error:
        raise InputError(f"{refusal}: {str(error).lower()}. {_FORM}") from error

    # A day field that holds `*` makes both day fields apply at once, rather than either. Crontab
    # looks for it at the field's start, Kubeflow's cron library anywhere, and later versions of
    # that library not before a step. So the result has a lone `*` wherever that decides.
    minute, hour, day, month, weekday = fields
    # Kubeflow knows Sunday as 0 only.
    weekdays = {number % 7 for number in parsed.weekdays if isinstance(number, int)}
    if weekday.startswith("*") and len(weekdays) == 7:
        weekday = "*"
    elif re.search(r"[7/*]", weekday):
        weekday = _listed(weekdays)
    if day.startswith("*") and len(parsed.days) == 31:
        day = "*"
    elif "*" in day[1:]:
        day = _listed(parsed.days)
    if parsed.day_and and "*" not in (day, weekday):
        raise InputError(
            f"{refusal}: crontab would need both the day of month {fields[2]!r} and the day of "
            f"week {fields[4]!r} to match, and the cluster may take either. Make one of them '*'."
        )
    return f"{minute} {hour} {day} {month} {weekday}"


def next_times(cron: str, now: datetime, count: int = 3) -> list[datetime]:
    """When the schedule fires next, in UTC; nothing, if Sparring did not write it."""
    if len(cron.split()) != 5:
        return []
    try:
        return list(itertools.islice(CronSim(cron, now.astimezone(UTC)), count))
    except CronSimError:
        return []


def _listed(numbers: set[int]) -> str:
    return ",".join(map(str, sorted(numbers)))
