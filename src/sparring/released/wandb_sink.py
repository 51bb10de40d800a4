"""The name under which the trackers were released, when wandb was the only one."""

from sparring.reporting.trackers.feed import tracking as wandb_log

__all__ = ["wandb_log"]
