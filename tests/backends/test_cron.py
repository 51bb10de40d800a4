import random
from datetime import UTC, datetime, timedelta

import pytest
from cronsim import CronSim

from sparring.backends.cron import next_times, portable_cron
from sparring.common.errors import InputError

WEEKDAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]


@pytest.mark.parametrize(
    ("crontab", "portable"),
    [
        ("0 2 * * *", "0 2 * * *"),
        (" */15  9-17 * jan,JUL mon-fri ", "*/15 9-17 * jan,JUL mon-fri"),
        ("0 2 * * 7", "0 2 * * 0"),
        ("0 2 * * 5-7", "0 2 * * 0,5,6"),
        ("0 2 1 * 0-7", "0 2 1 * 0,1,2,3,4,5,6"),
        ("0 2 */2 * *", "0 2 */2 * *"),
        ("0 2 */1 * 1", "0 2 * * 1"),
        ("0 2 2,*/15 * 1", "0 2 1,2,16,31 * 1"),
        ("@daily", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
    ],
)
def test_translation(crontab, portable):
    assert portable_cron(crontab) == portable


@pytest.mark.parametrize(
    ("crontab", "cause"),
    [
        ("", "five fields"),
        ("0 2 * *", "five fields"),
        ("0 0 2 * * *", "Leave out the seconds"),
        ("@reboot", "@daily"),
        ("60 2 * * *", "bad minute"),
        ("*/0 2 * * *", "bad minute"),
        ("0 2 30 2 *", "bad day-of-month"),
        ("0 2 * * 8", "bad day-of-week"),
        ("0 2 * * JUL", "bad day-of-week"),
        ("0 2 L * *", "'L'"),
        ("0 2 * * 1#2", "'1#2'"),
        ("0 2 ? * 1", "'?'"),
        ("0 2 */2 * 1", "Make one of them '*'"),
        ("0 2 1 * */2", "Make one of them '*'"),
    ],
)
def test_refusal(crontab, cause):
    with pytest.raises(InputError) as refusal:
        portable_cron(crontab)
    assert cause in str(refusal.value)


def test_next_times_are_in_utc_whatever_the_callers_zone():
    now = datetime.fromisoformat("2030-01-01T03:00+02:00")
    days = [f"{time:%d %H:%M %Z}" for time in next_times("0 2 * * *", now)]
    assert days == ["01 02:00 UTC", "02 02:00 UTC", "03 02:00 UTC"]


def robfig_field(field, low, high, step_clears_star):
    """The values of a day field and its star bit, by the rules of Kubeflow's cron library."""
    values, star = set(), False
    for term in field.split(","):
        span, _, step = term.partition("/")
        if span == "*":
            first, last = low, high
            star |= not (step_clears_star and int(step or 1) > 1)
        else:
            ends = [WEEKDAYS.index(end) if end in WEEKDAYS else int(end) for end in span.split("-")]
            first, last = ends[0], high if step and len(ends) == 1 else ends[-1]
        assert low <= first <= last <= high
        values.update(range(first, last + 1, int(step or 1)))
    return values, star


def random_field(rng, low, high):
    def term():
        first, last = sorted(rng.randint(low, high) for _ in range(2))
        named = WEEKDAYS[first % 7] if high == 7 else first
        step = rng.randint(1, 9)
        spans = ["*", f"*/{step}", f"{first}-{last}", f"{first}-{last}/{step}", f"{first}/{step}"]
        return str(rng.choice([*spans, first, named]))

    return ",".join(term() for _ in range(rng.choice([1, 1, 2])))


@pytest.mark.parametrize("step_clears_star", [False, True], ids=["robfig 1.2", "robfig 3"])
def test_kubeflow_fires_on_the_days_that_crontab_would(step_clears_star):
    rng, start, accepted = random.Random(0), datetime(2030, 1, 1, tzinfo=UTC), 0
    days = [start + timedelta(days=day, hours=2) for day in range(120)]
    for _ in range(400):
        crontab = f"0 2 {random_field(rng, 1, 31)} * {random_field(rng, 0, 7)}"
        try:
            fields = portable_cron(crontab).split()
        except InputError:
            continue
        accepted += 1
        of_month, star = robfig_field(fields[2], 1, 31, step_clears_star)
        of_week, other_star = robfig_field(fields[4], 0, 6, step_clears_star)
        rule = all if star or other_star else any
        fired = [
            day for day in days if rule([day.day in of_month, day.isoweekday() % 7 in of_week])
        ]
        expected = CronSim(crontab, start)
        assert fired == [next(expected) for _ in fired], crontab
        assert next(expected) > days[-1], crontab
    assert accepted > 250
