"""Requests that arrive while a model is busy share its next call."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from sparring.export.models import Arrays, Model

Finish = Callable[[Model, Arrays, Arrays], Arrays]
"""`(model, inputs, outputs) -> outputs`, for rows that are about to be answered."""


class _Waiting(NamedTuple):
    model: Model
    inputs: Arrays
    rows: int
    answer: "asyncio.Future[Arrays]"
    finish: Finish | None


class Batcher:
    """Models run in a thread, one call at a time, so that a slow one holds up no health check."""

    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._queue: deque[_Waiting] = deque()
        self._task: asyncio.Task[None] | None = None
        # Its own, since the loop's threads may all be waiting for the store.
        self._thread = ThreadPoolExecutor(1)

    def submit(
        self, model: Model, inputs: Arrays, rows: int, finish: Finish | None = None
    ) -> "asyncio.Future[Arrays]":
        """Requests that share a call and a `finish` share one call of that too.

        `finish` also gets the inputs that the model does not take.
        """
        answer = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(model, inputs, rows, answer, finish))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        while batch := self._take():
            await self._answer(batch)

    def _take(self) -> list[_Waiting]:
        batch: list[_Waiting] = []
        room = self._most_rows
        others: list[_Waiting] = []
        while self._queue and (not batch or self._queue[0].rows <= room):
            if (first := self._queue.popleft()).answer.cancelled():  # Its client has gone.
                continue
            if batch and first.model is not batch[0].model:
                others.append(first)  # A canary's requests must not cut the champion's calls short.
            else:
                batch.append(first)
                room -= first.rows
        self._queue.extendleft(reversed(others))
        return batch

    async def _answer(self, batch: list[_Waiting]) -> None:
        try:
            loop, finish = asyncio.get_running_loop(), batch[0].finish
            inputs, outputs = await loop.run_in_executor(self._thread, _run, batch)
            shared = all(each.finish is finish and not each.answer.cancelled() for each in batch)
            if finish and shared:
                for name in batch[0].inputs.keys() - inputs.keys():
                    inputs[name] = np.concatenate([each.inputs[name] for each in batch])
                outputs = finish(batch[0].model, inputs, outputs)
        except Exception as error:  # noqa: BLE001 (it goes to the request that caused it)
            if len(batch) > 1:
                for each in batch:
                    await self._answer([each])
            elif not batch[0].answer.cancelled():
                batch[0].answer.set_exception(error)
            return
        end = 0
        for each in batch:
            start, end = end, end + each.rows
            if not each.answer.cancelled():
                own = outputs
                if len(batch) > 1:
                    own = {name: array[start:end] for name, array in outputs.items()}
                if each.finish and not shared:
                    own = each.finish(each.model, each.inputs, own)
                each.answer.set_result(own)


def _run(batch: list[_Waiting]) -> tuple[Arrays, Arrays]:
    model = batch[0].model
    inputs = {name: np.concatenate([each.inputs[name] for each in batch]) for name in model.inputs}
    return inputs, model.answer(inputs)
