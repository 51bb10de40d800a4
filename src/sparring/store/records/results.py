"""What stages say of their work, as `Manifest.result` reads it. A method may add its own fields."""

from sparring.store.records.checksummed_json import Document


class Episodes(Document):
    """The result of a collect shard or of a dataset."""

    episodes: int
    steps: int


class Trained(Document):
    """The result of the train stage."""

    params_sha256: str
    shapes_sha256: str | None = None
    finite: bool = True
    updates: int = 0
    """They are counted over the whole line."""
    env_steps: int = 0
    replay_size: int = 0
    losses: dict[str, float] = {}
    timers: dict[str, float] = {}
    baseline: str | None = None
    """The rule that acts, if the weights are only where training starts."""
    from_data: bool = True
    """False for a generation 0 that took nothing from the datasets of its plan."""
    abandoned: str | None = None
    """Why the generation was given up before it was trained. It has its parent's weights."""
