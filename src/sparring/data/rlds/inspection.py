"""What `sparring inspect` says of an RLDS dataset."""

from typing import Any

from sparring.data.rlds.reading import RldsDataset


def inspect_rlds(source: str) -> dict[str, Any]:
    """Reads every record, so that damage anywhere is an error that names its shard."""
    dataset = RldsDataset(source)
    layout = dataset.layout
    lengths = {split: list(dataset.lengths(split)) for split in layout.splits}
    return {
        "format": "rlds",
        "name": layout.name,
        "version": layout.version,
        "splits": {
            split: {"episodes": len(steps), "steps": sum(steps)} for split, steps in lengths.items()
        },
        "features": dataset.features(),
    }
