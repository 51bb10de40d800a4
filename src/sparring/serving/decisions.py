"""A line in production: each row is routed, answered with exploration, and logged."""

import asyncio
import time
from functools import lru_cache
from typing import cast

import numpy as np

from sparring.common.errors import SparringError, StoreError
from sparring.export.exploring import DECISION, EPISODE, LOGGED, PROBABILITY, Exploring
from sparring.export.models import Arrays, Model
from sparring.recipe.sections.production import Production
from sparring.serving.batching import Batcher, Finish
from sparring.serving.champions import Champions, Serving, log
from sparring.serving.protocol import Request
from sparring.serving.routing import Route
from sparring.store.decisions.writer import Writer

_LOADING_SECONDS, _CLOSING_SECONDS = 10, 20
_LOGGERS = 64

_Group = tuple[Exploring, Route, list[int]]
"""The rows of a request that have one route."""


class Decisions:
    def __init__(self, champions: Champions, batcher: Batcher) -> None:
        self._champions, self._batcher, self._episodes = champions, batcher, champions.episodes
        self.writer: Writer | None = None
        """None until there is something to log."""
        self._log_unrouted = self._logger(None, named=False)
        self._shared_logger = lru_cache(_LOGGERS)(self._logger)

    async def decide(self, front: Exploring, serving: Serving | None, asked: Request) -> Arrays:
        """`front` has read the request. Without `serving`, the client has named that generation."""
        if serving and not (asked.episodes or serving.split.share or front.first_carry):
            return await self._batcher.submit(front, asked.inputs, asked.rows, self._log_unrouted)
        try:
            return await self._decide(front, serving, asked)
        except Exception as error:
            if not (serving and serving.split.share):
                raise
            # If the champion fails too, the fault is the request's.
            champion = serving.models[serving.split.champion]
            await self._batcher.submit(champion, asked.inputs, asked.rows)
            self._champions.bar(serving.split, error)
            return await self._decide(front, serving.without_canary(), asked)

    def reward(self, rewards: list[tuple[str, float, bool]], production: Production) -> bool:
        """False if the buffer has no room for them."""
        for decision, _, done in rewards:
            if done:
                self._episodes.end(decision)
        return self._writer(production).reward(rewards)

    def close(self) -> None:
        """Stores what is left, once no request is under way."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        while self.writer:
            try:
                self.writer.close()
                return self._episodes.tell()
            except StoreError as error:
                if time.monotonic() > deadline:
                    message = f"The newest decisions and rewards could not be stored. {error}"
                    raise StoreError(message) from error
                time.sleep(0.5)
        return None

    async def _decide(self, front: Exploring, serving: Serving | None, asked: Request) -> Arrays:
        # A client's choice of a generation is no random draw, so it begins no episode of a trial.
        model, route = front, Route(front.generation)
        if serving:
            groups = await self._routed(serving, asked)
            model, route, _ = groups[0]
            if groups[1:] or not (model is front or model.inputs == front.inputs):
                return await self._in_groups(front, groups, asked)
        inputs = asked.inputs
        if asked.episodes:
            inputs = inputs | {EPISODE: np.array(asked.episodes, object)}
        logger = self._shared_logger(route, named=bool(asked.episodes))
        return await self._batcher.submit(model, inputs, asked.rows, logger)

    def _logger(self, route: Route | None, *, named: bool) -> Finish:
        def finish(model: Model, inputs: Arrays, outputs: Arrays) -> Arrays:
            names = inputs.pop(EPISODE).tolist() if named else None
            taken = route or Route(model.generation)
            return self._logged(cast(Exploring, model), taken, names, inputs, outputs)

        return finish

    def _writer(self, production: Production) -> Writer:
        if self.writer is None:
            wait = production.reward.wait_seconds
            self.writer = Writer(self._champions.line, wait, needs_line=True)
            self.writer.start()
        return self.writer

    async def _in_groups(self, front: Model, groups: list[_Group], asked: Request) -> Arrays:
        parts, answers = [], []
        for model, _, rows in groups:
            inputs = {k: asked.inputs[k][rows].astype(s.dtype) for k, s in model.inputs.items()}
            parts.append((inputs, await self._batcher.submit(model, inputs, len(rows))))
        # Nothing is awaited from here on, so a request is logged only if all of it is answered.
        for (model, route, rows), part in zip(groups, parts, strict=True):
            names = asked.episodes and [asked.episodes[row] for row in rows]
            passed_on = {key: asked.inputs[key][rows] for key in front.first_carry}  # By a rule
            answers.append(passed_on | self._logged(model, route, names, *part))
        order = np.argsort([row for _, _, rows in groups for row in rows])
        return {
            key: np.concatenate([each[key] for each in answers])[order] for key in front.outputs
        }

    def _logged(
        self,
        model: Exploring,
        route: Route,
        names: list[bytes] | None,
        inputs: Arrays,
        outputs: Arrays,
    ) -> Arrays:
        if model.first_carry:
            inputs = {key: array for key, array in inputs.items() if key not in model.first_carry}
        ids = self._writer(model.production).decide(
            inputs,
            outputs.pop(LOGGED),
            outputs[PROBABILITY],
            route.generation,
            episodes=names,
            canary=route.canary,
            share=route.share,
            explore=model.production.explore,
        )
        for row, name in enumerate(names or ()):
            if name:
                self._episodes.note(name, ids[row])
        outputs[DECISION] = np.array(ids, object)
        return outputs

    async def _routed(self, serving: Serving, asked: Request) -> list[_Group]:
        rows_of: dict[Route, list[int]] = {}
        models: dict[int, Exploring | None] = {}
        for row, name in enumerate(asked.episodes or [b""] * asked.rows):
            route = self._route(serving, name)
            if route.generation not in models:
                models[route.generation] = await self._model(serving, route.generation)
            if not models[route.generation]:
                route = self._episodes.route(name, serving.split, anew=True)
                models[route.generation] = await self._model(serving, route.generation)
            rows_of.setdefault(route, []).append(row)
        return [
            (model, route, rows)
            for route, rows in rows_of.items()
            if (model := models[route.generation])
        ]

    def _route(self, serving: Serving, name: bytes) -> Route:
        if name:
            return self._episodes.route(name, serving.split)
        if serving.front.first_carry:  # Its next step could not be sent to the same generation.
            return Route(serving.split.champion)
        return serving.split.route(None)

    async def _model(self, serving: Serving, generation: int) -> Exploring | None:
        """None for a former generation that can no longer answer its episodes."""
        if not (model := serving.models.get(generation)):
            if self._champions.barred and generation == self._champions.barred.canary:
                return None
            try:
                model = self._champions.at_hand(generation) or await asyncio.wait_for(
                    asyncio.to_thread(self._champions.fetch, generation), _LOADING_SECONDS
                )
            except (SparringError, TimeoutError) as error:
                log.warning("An episode leaves generation %s: %r", generation, error)
            given = {(key, spec.shape) for key, spec in serving.front.inputs.items()}
            if model and any((key, spec.shape) not in given for key, spec in model.inputs.items()):
                return None
        return model if isinstance(model, Exploring) else None
