"""A generation's plan: what it trains from, frozen when it starts. Its manifest has the recipe."""

from sparring.store.records.checksummed_json import Document


class Plan(Document):
    parent: str | None
    """The checkpoint that training goes on from; None if it is untrained or imported."""
    champion: int | None
    """The generation to beat; None for generation 0."""
    collector: str | None
    """The checkpoint that collects."""
    datasets: list[str]
    held_out: list[str] = []
    """The datasets that only the referee reads."""
    replay: list[int]
    """The generations whose episodes are trained on, this one last. The rest are its ancestors."""
    installed: dict[str, str] = {}
    """For a replay that lasts, a hash of each installed package that the environment comes from."""
    rollbacks: int
    """How many the line had seen. One more before the promote stage abandons this generation."""
    changed: dict[str, list[object]]
    """Recipe keys that differ from the parent's, as `[before, after]`."""
    imported: dict[str, str] | None = None
    """`origin`, `sha256` and `who` of a checkpoint that was trained elsewhere."""

    @property
    def all_datasets(self) -> list[str]:
        return [*self.datasets, *self.held_out]
