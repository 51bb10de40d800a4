"""A challenger that passes while approval is manual, or the champion pinned."""

import pytest

from sparring.common.errors import InputError
from sparring.reporting.page.markdown import summary_markdown
from sparring.reporting.page.render import render_report
from sparring.store.generations import read_rows
from sparring.store.lineage import trace
from sparring.store.upkeep import history
from sparring.store.upkeep.prune import prune
from sparring.tools.status import line_view
from tests.support import sparring, sparring_json
from tests.support.dial import Dial
from tests.support.stored_lines import grow, start

MANUAL = "promotion.approval=manual"


def states(line):
    return [row.state for row in read_rows(line, line.registry())][1:]


def test_it_waits_in_every_table_until_it_is_approved(tmp_path, dial_method):
    dial = Dial(tmp_path, promotion={"approval": "manual"}, evaluate={"collapse": None})
    line = dial.grow(1000, -1000)
    assert (line.registry().champion, line.registry().head) == (0, 2)
    shown = sparring("status", "dial", "--store", tmp_path).stdout.splitlines()
    assert [row.split()[-1] for row in shown[1:4]] == ["first", "waiting", "rejected"]
    assert shown[-1].endswith("sparring approve dial@1")
    assert "| waiting |" in summary_markdown(line_view(line))
    assert '<span class="pill waiting">waiting</span>' in render_report(line)
    assert trace(line, 1).checkpoints[0]["state"] == "waiting"

    approved = sparring_json("approve", "dial", "--reason", "seen", "--store", tmp_path)
    assert (approved["champion"], approved["event"]["reason"]) == (1, "approved: seen")
    assert states(line) == ["approved", "rejected"]
    assert history.approve(line, 1, "")[1] is None


def test_only_one_that_has_beaten_the_present_champion_can_be_approved(tmp_path):
    line = grow(start(tmp_path), "+-+", MANUAL)
    with pytest.raises(InputError, match=r"waiting: line@1, line@3.*sparring promote line@2"):
        history.approve(line, 2, "")
    history.approve(line, 1, "")
    assert states(line) == ["approved", "rejected", "passed"]
    history.rollback(line, "", 0)
    for generation in (3, None):
        with pytest.raises(InputError, match="wait"):
            history.approve(line, generation, "")


def test_a_pass_while_pinned_waits_and_outlasts_pruning(tmp_path):
    line = start(tmp_path)
    history.set_pinned(line, True, "")
    grow(line, "+---")
    assert prune(line, 1, apply=True).kept["line/000001/train"] == "waiting for approval"
    assert states(line)[:2] == ["waiting", "rejected"]
    with pytest.raises(InputError, match="sparring unpin"):
        history.approve(line, None, "")
    history.set_pinned(line, False, "")
    assert history.approve(line, None, "")[0].champion == 1
