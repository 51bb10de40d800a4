"""A run's way back to earlier runs in the Kubeflow UI.

Links, because KFP joins two runs' graphs only through an importer, and the step that takes an
imported artifact fails when the launcher cannot download it, say after old artifacts have expired.
"""

from collections.abc import Sequence

from sparring.store.line import Line
from sparring.store.records.manifests import Manifest
from sparring.store.records.plan import Plan
from sparring.store.records.results import Episodes

_DATASETS_SHOWN = 10


def origins_markdown(line: Line, datasets: Sequence[Manifest], first: int) -> str:
    """Which runs made the head, the champion and the newest data that this run starts from.

    `first` is the run's first generation, whose plan remembers them if the line has moved on.
    """
    registry = line.registry()
    head, champion = line.id(registry.head, "train"), registry.champion
    if manifest := line.find(first, "plan"):
        plan = manifest.result(Plan)
        head, champion = plan.parent or head, plan.champion or 0
    starts = {"head": line.store.manifest(head), "champion": line.manifest(champion, "train")}
    rows = [(f"{role} `{made.line}@{made.generation}`", made) for role, made in starts.items()]
    newest = sorted(datasets, key=lambda dataset: dataset.created)[::-1][:_DATASETS_SHOWN]
    rows += [(f"data, {dataset.result(Episodes).episodes} episodes", dataset) for dataset in newest]
    lines = ["| This run starts from | Made | In run |", "| --- | --- | --- |"]
    lines += [f"| {what} | {made.created} | {_run_link(made)} |" for what, made in rows]
    if older := len(datasets) - len(newest):
        lines.append(f"\n`sparring lineage {line.name}@latest` also covers {older} older datasets.")
    return "\n".join(lines) + "\n"


def ancestry_markdown(line: Line, champion: int) -> str:
    """Which runs trained the champion and its parent. The latter's summary leads further back."""
    rows = [("champion", line.manifest(champion, "train"))]
    if parent := line.manifest(champion, "plan").result(Plan).parent:
        rows.append(("its parent", line.store.manifest(parent)))
    lines = ["| Model | Trained in run |", "| --- | --- |"]
    lines += [
        f"| {role}, `{made.line}@{made.generation}` | {_run_link(made)} |" for role, made in rows
    ]
    return "\n".join(lines) + "\n"


def _run_link(manifest: Manifest) -> str:
    if manifest.image is None:
        return f"`{manifest.run_id}`, a local run"
    return f"[{manifest.run_id}](#/runs/details/{manifest.run_id})"
