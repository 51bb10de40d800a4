"""A stored checkpoint with all that it needs to act. Every user of one loads it here."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sparring.arena.evidence import Contestant
from sparring.arena.results import Evaluation
from sparring.common.errors import InputError, SparringError
from sparring.methods.socket import PROBES_BLOB, SPACES_BLOB, method_class
from sparring.recipe.schema import OPERATIONAL, Recipe
from sparring.store.code_imports import fetch_code, stored_recipe
from sparring.store.folders import files_of
from sparring.store.line import Line, resolve
from sparring.store.records.manifests import Manifest
from sparring.store.records.results import Trained
from sparring.store.store import Store
from sparring.store.upkeep.gone import require_checkpoint

if TYPE_CHECKING:
    from sparring.acting.episodes import Policy
    from sparring.export.exploring import Explorer
    from sparring.export.models import Model
    from sparring.methods.base import Method
    from sparring.recipe.sections.production import Production

_ABOUT_THE_LINE = ("name", "description", "generations", "start_from", "baseline", "production")
_SET_THE_MEANING = ("method", "env.", "data.", "actions.", "language")
"""Of the keys that a line cannot change, those that say what inputs and outputs are."""


@dataclass(frozen=True)
class Agent:
    """Its policies are built from its own recipe, spaces and code, with no simulator."""

    store: Store
    manifest: Manifest
    recipe: Recipe
    params: Any

    @property
    def name(self) -> str:
        return f"{self.manifest.line}@{self.manifest.generation}"

    @property
    def baseline(self) -> str | None:
        """The rule that acts, if the weights are only where training starts."""
        return self.manifest.result(Trained).baseline

    @property
    def untrained(self) -> bool:
        return Line(self.store, self.manifest.line).is_untrained(self.manifest.generation or 0)

    @cached_property
    def spaces(self) -> dict[str, Any] | None:
        """Its observations and actions, if it acts in an environment."""
        if SPACES_BLOB in self.manifest.blobs:
            return dict(json.loads(self.store.read(self.manifest, SPACES_BLOB)))
        if not self.recipe.runs_in_process:
            return None
        try:  # Sparring 0.1 stored none, so the environment of that time is asked.
            with self.code():
                return method_class(trained_by := self._trained_by)(trained_by).spaces()
        except SparringError as error:
            raise InputError(
                f"{self.name} was stored without its spaces, so it needs its environment. {error}"
            ) from error

    @cached_property
    def program(self) -> str:
        """Equal for two agents that differ in their parameters alone."""
        ignored = {*OPERATIONAL, *_ABOUT_THE_LINE} - (
            set() if self.recipe.baseline_rule else {"baseline"}
        )
        recipe = self.recipe.model_dump(mode="json", exclude=ignored)
        return json.dumps([recipe, self.spaces, self.baseline])

    def differences(self, other: "Agent") -> list[str]:
        """How the other's inputs and outputs differ in meaning from this one's."""
        if self.spaces and other.spaces:
            from sparring.envs.stored import differences

            return differences(self.spaces, other.spaces)
        ours, theirs = self.recipe.checkpoint_shape(), other.recipe.checkpoint_shape()
        keys = [key for key in ours | theirs if key.startswith(_SET_THE_MEANING)]
        return [
            f"{key} is {theirs.get(key)!r}, not {ours.get(key)!r}"
            for key in keys
            if ours.get(key) != theirs.get(key)
        ]

    def contestant(self) -> Contestant:
        return Contestant(self.name, self.params, self.recipe, self)

    def policy(self) -> "Policy":
        """As it is served."""
        return self._in_its_code(lambda method: method.policy())

    def model(self, most_rows: int, *, warm: bool = True) -> "Model":
        """As the server runs it, with arrays by name."""
        if files_of(self.manifest) or not self.recipe.runs_in_process:
            from sparring.export.onnx.loader import load_stored

            return load_stored(self.store, self.manifest)
        from sparring.export.jax_models import load_model

        model = load_model(self, self.manifest.generation or 0, most_rows, warm=warm)
        if self.baseline or not (actions := getattr(self.recipe.evaluate, "actions", None)):
            return model
        return replace(model, acts="sampled" if actions == "sampled" else "greedy")

    def greedy(self) -> "Agent":
        """The same agent, which takes the likeliest action even if its recipe has it sample."""
        if getattr(self.recipe.evaluate, "actions", None) != "sampled":
            return self
        evaluate = self.recipe.evaluate.model_copy(update={"actions": "greedy"})
        return replace(self, recipe=self.recipe.model_copy(update={"evaluate": evaluate}))

    def explorer(self, production: "Production | None", model: "Model | None" = None) -> "Explorer":
        """As the server runs it under these settings. `model` is that of `greedy`, if at hand."""
        from sparring.acting.exploration import Exploration, declared_parts, recorded_parts
        from sparring.export.exploring import ROWS, Explorer

        if declared := getattr(production, "action", None):
            parts = declared_parts(declared.built())
        elif self.spaces and not self.recipe.no_production:
            parts = recorded_parts(self.spaces)
        else:
            raise InputError(f"{self.name} cannot explore, since nothing describes its actions.")
        model = model or self.greedy().model(ROWS, warm=False)
        return Explorer(self.name, model, Exploration(parts, production))

    def network_policy(self) -> "Policy":
        """As it is exported to ONNX."""
        train = self.recipe.train.model_copy(update={"precision": "float32"})
        exact = replace(self, recipe=self.recipe.model_copy(update={"train": train}))
        return exact._in_its_code(lambda method: method.network_policy())

    def contest_policy(self, greedy: bool) -> "Policy | None":
        """As a referee plays it, unless its method leaves that to the referee."""
        return self._in_its_code(lambda method: method.contest_policy(greedy))

    def code(self) -> AbstractContextManager[None]:
        """Within the block, and only there, the code that it was trained with can be imported."""
        if not (self.recipe.code and self.recipe.runs_in_process):
            return nullcontext()
        return fetch_code(self.store, self.recipe.code).imported()

    @cached_property
    def method(self) -> "Method[Any]":
        """Use it within `code()`."""
        self.require_unchanged()
        with self.code():
            method = self._built(self.recipe)
        if self.baseline:
            method.played_rule = self.baseline  # type: ignore[attr-defined]
        return method

    def require_unchanged(self) -> None:
        """Refuses if what is installed has changed so that it no longer acts as it did."""
        if PROBES_BLOB not in self.manifest.blobs:
            return
        if fault := self._probe_fault(self, self.store.read(self.manifest, PROBES_BLOB)):
            raise InputError(
                f"The method '{self.recipe.method}', or a package that it uses, has changed since "
                f"{self.name} was trained: {fault}. Install the version of that time, or take the "
                f"weights into a new line: name={self.manifest.line}-2 start_from={self.name}"
            )

    def fault_under(self, code: str | None) -> str | None:
        """How it would act differently with another version of the user's code."""
        with self.code():
            recorded = self._built(self.recipe).agent_blobs(self.params).get(PROBES_BLOB)
        other = replace(self, recipe=self.recipe.model_copy(update={"code": code}))
        return self._probe_fault(other, recorded) if recorded else None

    def _probe_fault(self, home: "Agent", recorded: bytes) -> str | None:
        from sparring.acting.probes import probe_fault

        with home.code():
            method = self._built(self._trained_by)
            try:
                policy = method.probe_policy()
                return probe_fault(policy, self.params, recorded) if policy else None
            except Exception as error:  # noqa: BLE001 (the caller reports it)
                return f"it fails with {type(error).__name__}: {error}"

    @property
    def _trained_by(self) -> Recipe:
        """`recipe` without any overrides."""
        return stored_recipe(self.store, self.manifest.recipe)

    def _built(self, recipe: Recipe) -> "Method[Any]":
        """Call it within the code that is to be used."""
        from sparring.methods.base import build_method

        if self.spaces:
            env = recipe.env.recorded(self.spaces)  # type: ignore[attr-defined]
            recipe = recipe.model_copy(update={"env": env})
        return build_method(recipe)

    def _in_its_code(self, build: Callable[["Method[Any]"], Any]) -> Any:
        """A policy's functions may import when they are traced, long after this."""

        def within(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any) -> Any:
                with self.code():
                    return function(*arguments)

            return call

        if (policy := within(build)(self.method)) is None:
            return None
        return replace(
            policy,
            act=within(policy.act),
            initial_carry=within(policy.initial_carry),
            distribution_and_value=policy.distribution_and_value
            and within(policy.distribution_and_value),
        )


def without_weights(store: Store, manifest_id: str) -> Agent:
    """For its recipe and spaces. It cannot act."""
    manifest = store.manifest(manifest_id)
    return Agent(store, manifest, stored_recipe(store, manifest.recipe), None)


def load_agent(store: Store, manifest_id: str) -> Agent:
    bare = without_weights(store, manifest_id)
    with bare.code():
        return replace(bare, params=method_class(bare.recipe).load_checkpoint(store, bare.manifest))


def resolve_agent(store: Store, reference: str) -> tuple[Line, int]:
    """`resolve`, for a checkpoint that is to act. A scorer may name the challenger."""
    line, generation = resolve(store, reference, at_gate=True)
    if "@" not in reference and not generation and (latest := line.registry().latest):
        found = store.find_undamaged(line.id(latest, "evaluate"))
        if found and found.result(Evaluation).verdict.unjudged and line.is_untrained(0):
            raise InputError(
                f"Nothing has judged the challengers of '{line.name}', so its champion is still "
                f"the untrained {line.name}@0. Name {line.name}@latest, or first run: "
                f"sparring promote {line.name}@{latest}"
            )
    return line, generation


def load_reference(store: Store, reference: str) -> Agent:
    line, generation = resolve_agent(store, reference)
    require_checkpoint(line, generation)
    return load_agent(store, line.id(generation, "train"))
