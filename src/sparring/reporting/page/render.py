"""A line as one self-contained HTML page."""

import base64
import hashlib
import json
import sys
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.filters import do_truncate
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from sparring.common.redaction import redact_all, redactor
from sparring.recipe.loading.yaml12 import dump_yaml
from sparring.recipe.schema import PRIVATE
from sparring.reporting import units
from sparring.reporting.canaries import about_canary
from sparring.reporting.page import figures, production, replays
from sparring.reporting.page.details import Details
from sparring.store.generations import gate_scores
from sparring.store.line import Line
from sparring.store.lineage import trace
from sparring.store.outcomes import last_outcome

_ANCESTORS = 5
_cleaner = cache(redactor)


def render_report(line: Line) -> str:
    outcome = last_outcome(line)
    return render_page(Details(line), outcome.summary if outcome else {})


def render_page(details: Details, run: dict[str, Any], most: int = sys.maxsize) -> str:
    """`run` is an outcome. `most` bounds the generations in a table or chart, and so the size."""
    line, view = details.line, details.view
    verdicts = [production.canary_chart(details), *figures.verdict_charts(details)]
    progress, times = figures.progress_chart(details), figures.time_chart(details)
    lineage = None
    with line.store.skip_damaged():
        lineage = trace(line, details.registry.champion, limit=_ANCESTORS)
    recipe = {key: value for key, value in details.recipe.items() if key not in PRIVATE}
    return render(
        "report.html",
        details=details,
        view=view,
        gate_scores=gate_scores(reversed(details.view.generations)),
        most=most,
        progress=progress and progress.thinned(most),
        returns=production.returns_chart(details),
        canary=view.canary and view.canary.state == "running" and about_canary(view.canary),
        verdicts=[chart.thinned(most) for chart in verdicts if chart],
        training=figures.training_charts(details),
        cross=figures.cross_table(details),
        times=times and times.thinned(most),
        seconds=figures.stage_seconds(details),
        run=run,
        replay=details.replay(),
        lineage=lineage,
        recipe=dump_yaml(redact_all(recipe)),
    )


def render(template: str, **values: Any) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    )
    _cleaner.cache_clear()  # More secrets may have become known since the last page.
    page = _environment().get_template(template)
    return page.render(style=style, script=script, policy=policy, **values)


@cache
def _environment() -> Environment:
    """Every text is redacted on its way into the page, before it is cut or escaped."""
    environment = Environment(
        loader=PackageLoader("sparring.reporting.page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _cleaner()(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_function"] = lambda value, **_: json.dumps(redact_all(value))
    environment.filters |= {
        "truncate": lambda text, most: do_truncate(environment, _cleaner()(text), most),
        "replay_json": lambda replay: htmlsafe_json_dumps(replays.redacted(replay)),
        "number": units.number,
        "percent": units.percent,
        "duration": units.duration,
        "moment": lambda stamp: f"{stamp[:10]} {stamp[11:16]} UTC",
    }
    return environment


def _asset(name: str) -> Markup:
    return Markup(
        (files("sparring.reporting.page") / "templates" / name).read_text(encoding="utf-8")
    )


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
