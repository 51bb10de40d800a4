"""The state of a server, as Prometheus reads it."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sparring.serving.champions import Cause, Champions
from sparring.serving.decisions import Decisions
from sparring.store.watched import ALARM_KINDS


class State(Collector):
    def __init__(self, champions: Champions, decisions: Decisions) -> None:
        self._champions, self._decisions = champions, decisions

    def collect(self) -> Iterator[Metric]:
        champions, serving = self._champions, self._champions.serving
        yield self._gauge(
            "sparring_generation",
            "The one being served; NaN while there is none.",
            serving.split.champion if serving else math.nan,
        )
        yield self._gauge(
            "sparring_staleness_seconds",
            "Since the store last confirmed the generation being served.",
            time.time() - champions.confirmed if champions.follows else 0,
        )
        reason = champions.held_back
        yield self._labelled(
            GaugeMetricFamily,
            "sparring_champion_held_back",
            "1 while the line's champion is not the one being served, for this cause.",
            "cause",
            {cause: bool(reason and reason.cause == cause) for cause in get_args(Cause)},
        )
        if champions.production or self._decisions.writer:
            yield from self._of_production()

    def _of_production(self) -> Iterator[Metric]:
        serving, writer = self._champions.serving, self._decisions.writer
        share = serving.split.share if serving else 0
        yield self._gauge(
            "sparring_canary_generation",
            "The canary that this replica routes to; NaN while there is none.",
            serving.split.canary if serving and share else math.nan,
        )
        yield self._gauge("sparring_canary_share", "Its share of new episodes.", share)
        watched = self._champions.watched
        raised = {alarm.kind for alarm in watched.alarms} if watched else set()
        yield self._labelled(
            GaugeMetricFamily,
            "sparring_alarm",
            "1 while the monitor has this alarm raised.",
            "kind",
            {kind: kind in raised for kind in ALARM_KINDS},
        )
        yield self._gauge(
            "sparring_monitor_checked_timestamp_seconds",
            "When the monitor last read the log; 0 if it never has.",
            watched.checked if watched else 0,
        )
        yield self._labelled(
            CounterMetricFamily,
            "sparring_log_dropped",
            "What the log's buffer had no room for.",
            "kind",
            writer.dropped if writer else {"decisions": 0, "rewards": 0},
        )
        yield self._gauge(
            "sparring_log_buffer_bytes", "Not yet in the store.", writer.held if writer else 0
        )
        yield self._gauge(
            "sparring_log_failing",
            "1 while the store does not take the log.",
            bool(writer and writer.failure),
        )

    def _gauge(self, name: str, meaning: str, value: float) -> Metric:
        family = GaugeMetricFamily(name, meaning, labels=["line"])
        family.add_metric([self._champions.line.name], value)
        return family

    def _labelled(
        self,
        kind: type[GaugeMetricFamily | CounterMetricFamily],
        name: str,
        meaning: str,
        label: str,
        values: Mapping[str, float],
    ) -> Metric:
        family = kind(name, meaning, labels=["line", label])
        for key, value in values.items():
            family.add_metric([self._champions.line.name, key], value)
        return family
