"""Settings for a line that nobody watches: retention, notifications, wandb."""

from sparring.recipe.base import Settings


class Retention(Settings):
    pass


class Notify(Settings):
    pass


class Wandb(Settings):
    pass
