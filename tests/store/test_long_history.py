"""A line with canaries gains two entries of history a night, which must not slow its nights."""

from unittest.mock import patch

from sparring.store.line import Line
from sparring.store.records.registry import Registry
from sparring.store.store import Store
from sparring.store.upkeep.history import set_pinned
from tests.support.watched import Shop


def test_the_table_goes_through_the_trials_once_for_all_rows(tmp_path):
    shop = Shop(tmp_path)
    for _ in range(4):
        shop.challenge()
    with patch.object(Registry, "canaries", autospec=True, side_effect=Registry.canaries) as walk:
        assert shop.states() == ["canary", "unjudged", "unjudged", "queued"]
    assert walk.call_count == 1


def test_a_registry_is_parsed_once_for_each_change_and_is_never_out_of_date(tmp_path):
    line, other = Shop(tmp_path).line, Line(Store.open(str(tmp_path)), "shop")
    assert line.registry() is other.registry()
    set_pinned(other, True, "")
    assert line.registry().pinned

    line.store.objects.put(line.registry_key, b"damaged")
    assert line.registry().pinned
    assert list(line.store.passed_over) == [line.registry_key]
