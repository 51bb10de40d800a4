"""The recipe of the method `metagradient`. Its defaults are the published ones for Snake."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sparring.envs.discounting_chain.settings import DiscountingChainSettings
from sparring.envs.snake.settings import SnakeSettings
from sparring.methods.onpolicy.settings import EvaluateEpisodes, OnPolicyRecipe
from sparring.recipe.base import SettingError, Settings, Share
from sparring.recipe.schema import Recipe
from sparring.recipe.sections.training import Optimisation, Optimizer, Train

HyperName = Literal["discount", "gae_lambda", "policy_weight", "value_weight", "entropy_weight"]


class InnerLoss(Settings):
    """The A2C loss. For a hyper-parameter that is learned, this is where it starts."""

    discount: Share = 0.8
    """A reward is multiplied by this factor for each step that it lies ahead."""
    gae_lambda: Share = 0.95
    """This is λ of generalised advantage estimation. With 0 an advantage relies on the critic, and
    with 1 on the rewards."""
    policy_weight: NonNegativeFloat = 1.0
    """The policy gradient has this weight in the loss."""
    value_weight: NonNegativeFloat = 0.5
    """The critic's error has this weight in the loss."""
    entropy_weight: NonNegativeFloat = 0.01
    """The entropy bonus has this weight in the loss."""
    normalize_advantages: bool = False
    """Set this to standardise the advantages in each batch."""


class OuterLoss(InnerLoss):
    """The fixed loss that judges the learned hyper-parameters."""

    discount: Share = 1.0
    gae_lambda: Share = 1.0
    value_weight: NonNegativeFloat = 0.0
    entropy_weight: NonNegativeFloat = 0.0


class Mgrl(Settings):
    kl_weight: NonNegativeFloat = 0.0
    """The distance that the inner step moves the policy is penalised with this weight."""


class Bmg(Settings):
    steps: PositiveInt = 1
    """The target is this many updates ahead of the agent. The last of them is on the outer loss,
    and the others are inner ones."""
    policy_weight: NonNegativeFloat = 1.0
    """Matching the target's policy has this weight."""
    value_weight: NonNegativeFloat = 0.0
    """Matching the target's values has this weight."""
    match: Literal["fresh", "first"] = "fresh"
    """The agent and its target are compared on a `fresh` rollout of the target, or on the `first`
    observations of the rollout that made it."""
    target: Optimisation | None = None
    """The step on the outer loss has this [optimiser](optimisers.md). By default it has the one of
    `train`."""


class Meta(Optimisation):
    """The optimiser keys here are those of the hyper-parameters."""

    algorithm: Literal["a2c", "mgrl", "bmg"] = "mgrl"
    """Hyper-parameters are learned by meta-gradients with `mgrl`, and by bootstrapped ones with
    `bmg`. With `a2c` none is learned, and this section's other keys have no effect."""
    learn: list[HyperName] = ["discount"]
    """These hyper-parameters are learned: any of `discount`, `gae_lambda`, `policy_weight`,
    `value_weight` and `entropy_weight`. The section `algorithm` gives their starting values."""
    outer_critic: bool | None = None
    """Outer advantages have a critic of their own. With `false` they use the agent's, which pulls
    the discount down. By default a new line has one, and any other keeps what it began with."""
    min_discount: float = Field(0.0, ge=0, lt=1)
    """A learned discount stays between this and 1."""
    learning_rate: NonNegativeFloat = 3e-3
    """The hyper-parameters are learned at this rate. With `bmg` the default is 0.006."""
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = 0.1
    root_epsilon: NonNegativeFloat = 1e-8
    """This is added inside Adam's square root, so meta-gradients well below its root have little
    effect."""
    outer: OuterLoss = OuterLoss()
    mgrl: Mgrl = Mgrl()
    bmg: Bmg = Bmg()

    @model_validator(mode="before")
    @classmethod
    def _default_rate(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("algorithm") == "bmg":
            return {"learning_rate": 6e-3} | given
        return given

    @model_validator(mode="after")
    def _has_something_to_learn(self) -> Self:
        if self.algorithm == "a2c":
            return self
        if not self.learn:
            raise SettingError("learn", "it is empty. Name one, or set meta.algorithm=a2c")
        for index, name in enumerate(self.learn):
            if name in self.learn[:index]:
                raise SettingError(f"learn.{index}", f"'{name}' is listed twice")
        if self.algorithm == "bmg" and not (self.bmg.policy_weight or self.bmg.value_weight):
            raise SettingError(
                "bmg.policy_weight",
                "it and value_weight are both 0, so nothing is matched. Raise one of them",
            )
        return self


class Rollouts(Settings):
    steps: PositiveInt = 5
    """Each environment takes this many steps in a rollout."""
    count: PositiveInt = 1
    """A batch has this many consecutive rollouts, each bootstrapped at its own end."""
    reward_scale: PositiveFloat = 1.0
    """The rewards that are learned from are multiplied by this. Reported returns are not scaled."""


class Actor(Settings):
    hidden: list[PositiveInt] = [64, 64]
    """The network has hidden layers of these widths."""
    discount_embedding: NonNegativeInt = 0
    """The first dense layer also gets a linear embedding of the current discount, of this width."""


class Critic(Actor):
    """The outer critic has the same size."""

    hidden: list[PositiveInt] = [128, 128]
    exact: bool = False
    """Set this to use the Discounting Chain's closed form in place of the critics' networks."""


class MetaGradientModel(Settings):
    channels: PositiveInt = 32
    """An observation with three axes is read by two convolutions with this many channels."""
    actor: Actor = Actor()
    critic: Critic = Critic()


class InnerTrain(Train):
    optimizer: Optimizer = "rmsprop"
    learning_rate: PositiveFloat = 5e-4
    weight_decay: NonNegativeFloat = 0.0
    batch_size: PositiveInt = 512
    """Copies of the environment, over all devices and hosts."""


class EvaluateBoth(EvaluateEpisodes):
    actions: Literal["greedy", "sampled", "both"] = "both"


class MetaGradientRecipe(OnPolicyRecipe):
    implementation = "sparring.methods.metagradient.method:MetaGradient"

    model: MetaGradientModel = MetaGradientModel()
    rollout: Rollouts = Rollouts()
    algorithm: InnerLoss = InnerLoss()
    meta: Meta = Meta()
    train: InnerTrain = InnerTrain()
    evaluate: EvaluateBoth = EvaluateBoth()

    @property
    def learned(self) -> list[HyperName]:
        return [] if self.meta.algorithm == "a2c" else sorted(self.meta.learn)

    @property
    def has_outer_critic(self) -> bool:
        return self.meta.outer_critic is not False and self.meta.algorithm != "a2c"

    def continuing(self, earlier: Recipe) -> Self:
        meta = self.meta
        if meta.outer_critic is None and isinstance(earlier, MetaGradientRecipe):
            meta = meta.model_copy(update={"outer_critic": earlier.meta.outer_critic})
        return super().continuing(earlier).model_copy(update={"meta": meta})

    @property
    def target_optimisation(self) -> Optimisation:
        return self.meta.bmg.target or self.train

    @property
    def steps_per_update(self) -> int:
        """All environment steps, also those that only the meta-gradient reads."""
        bmg = self.meta.bmg
        batches = {"a2c": 1, "mgrl": 2, "bmg": 1 + bmg.steps + (bmg.match == "fresh")}
        batch = self.train.batch_size * self.rollout.count * self.rollout.steps
        return batches[self.meta.algorithm] * batch

    def bounds(self, name: HyperName) -> tuple[float, float | None]:
        """The open interval in which a learned hyper-parameter stays."""
        if name == "discount":
            return self.meta.min_discount, 1.0
        return 0.0, 1.0 if name == "gae_lambda" else None

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        if self.env.on_host:
            raise SettingError(
                "env.name",
                f"{self.env.name} is stepped on the host, but this method rolls out in the middle "
                "of a compiled update. Use one written in JAX, such as snake or discounting-chain",
            )
        if self.train.accumulate > 1:
            raise SettingError(
                "train.accumulate",
                "the meta-gradient needs the whole batch's activations at once, so parts would "
                "save no memory. Use 1, and a smaller train.batch_size",
            )
        if self.model.critic.exact and not isinstance(self.env, DiscountingChainSettings):
            raise SettingError(
                "model.critic.exact",
                f"only discounting-chain has a closed form, not {self.env.name}. Use false",
            )
        for name in self.learned:
            value, (low, high) = getattr(self.algorithm, name), self.bounds(name)
            if value <= low or (high is not None and value >= high):
                inside = f"above {low:g}" + ("" if high is None else f" and below {high:g}")
                raise SettingError(
                    f"algorithm.{name}",
                    f"{value:g} is not inside the range in which it can be learned. "
                    f"Start it {inside}, or take it out of meta.learn",
                )
        return self

    def checkpoint_shape(self) -> dict[str, Any]:
        meta, model = self.meta, self.model
        shape = super().checkpoint_shape() | {"model.channels": model.channels}
        for name in ("actor", "critic"):
            shape |= {f"model.{name}.{key}": value for key, value in getattr(model, name)}
        shape["meta.algorithm"] = meta.algorithm
        if self.learned:
            shape["meta.learn"] = self.learned
            shape["meta.outer_critic"] = self.has_outer_critic
            shape["meta.optimizer"] = meta.optimiser_shape()
            # The checkpoint's value goes on, so a new starting value would have no effect.
            shape |= {f"algorithm.{name}": getattr(self.algorithm, name) for name in self.learned}
        if "discount" in self.learned:
            shape["meta.min_discount"] = meta.min_discount
        if meta.algorithm == "bmg":
            shape["meta.bmg.target.optimizer"] = self.target_optimisation.optimiser_shape()
        return shape

    def smoke_overrides(self) -> dict[str, Any]:
        overrides = super().smoke_overrides() | {"rollout.count": min(self.rollout.count, 2)}
        if isinstance(self.env, SnakeSettings):
            overrides["env.size"] = min(self.env.size, 4)  # Compiling takes longer for each cell.
        return overrides
