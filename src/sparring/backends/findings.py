"""What can be told about a recipe's fitness for a cluster without contacting anything."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sparring.common.errors import InputError
from sparring.recipe.cluster import STAGES, Cluster, Stage
from sparring.recipe.schema import Recipe
from sparring.store.objects.uris import is_bucket, open_objects

_S3_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
# KFP and Argo replace these in some runs and pass them on as text in others.
_MACRO = re.compile(
    r"\[\[(RunUUID|ScheduledTime|CurrentTime|Index)[^\]]*\]\]"
    r"|\{\{\s*(\$|=|item\b|(workflow|inputs|tasks|pod)\.)[^}]*\}\}"
)


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


def require_fit(recipe: Recipe, store: str) -> None:
    """Refuses, with every reason at once, a recipe whose first step would fail on a cluster."""
    findings = [*reach(recipe, store), *macros(recipe, store), *images(recipe.cluster, recipe)]
    if failed := [finding for finding in findings if finding.status == "failed"]:
        raise InputError("\n".join(f"{finding.detail} {finding.fix}" for finding in failed))
    open_objects(store)  # Checks the URI's form.


def reach(recipe: Recipe | None, store: str) -> Iterator[Finding]:
    """Pods see buckets, but no path of this machine."""
    if not is_bucket(store):
        yield Finding(
            "store",
            "failed",
            f"The store '{store}' is not a bucket, so a cluster's pods cannot reach it.",
            "Give --store (STORE= with make) as gs://BUCKET/PREFIX or s3://BUCKET/PREFIX.",
        )
    for source in recipe.all_sources if recipe else []:
        if recipe and not is_bucket(source):
            key = recipe.key_of(source)
            yield Finding(
                "data",
                "failed",
                f"{key}: {source} is not in a bucket, so a cluster's pods cannot read it.",
                "Copy it to one, and name it as gs://BUCKET/PREFIX or s3://BUCKET/PREFIX.",
            )


def private_endpoint(uri: str, cluster: Cluster) -> str | None:
    """The cluster's own S3 server, if this machine would look for `uri` at Amazon instead."""
    if not uri.startswith("s3://") or any(map(os.environ.get, _S3_ENDPOINTS)):
        return None
    return next(filter(None, map(cluster.env.get, _S3_ENDPOINTS)), None)


def macros(recipe: Recipe, store: str) -> Iterator[Finding]:
    for uri in (store, *recipe.all_sources):
        if found := _MACRO.search(uri):
            yield Finding(
                "store" if uri == store else "data",
                "failed",
                f"{uri} holds the macro {found[0]}, which would not be expanded in every run.",
                "Remove it: every run continues the same line, and finds new data by itself.",
            )


def images(cluster: Cluster, recipe: Recipe | None) -> Iterator[Finding]:
    stages = [stage for stage in STAGES if stage != "collect" or recipe is None or recipe.collects]
    used: dict[str | None, list[Stage]] = {}
    for stage in stages:
        used.setdefault(cluster.image_of(stage), []).append(stage)
    # The step that starts many workers runs the common image.
    if recipe and recipe.train.hosts > 1 and not (cluster.defaults.image or cluster.image):
        used.setdefault(None, ["train"])
    for image, users in used.items():
        yield _image(image, users, len(used) == 1)
    for stage in stages:
        accelerator = cluster.placement(stage).accelerator
        if (
            accelerator
            and (image := cluster.image_of(stage)) == cluster.image_of("ingest")
            and image
        ):
            variant = "cuda" if accelerator.kind == "gpu" else "tpu"
            yield Finding(
                "image",
                "warning",
                f"{stage} takes a {accelerator.kind.upper()} but runs the image of the CPU steps.",
                f"Unless that is the {variant} variant, set cluster.{stage}.image to it.",
            )


def _image(image: str | None, stages: list[Stage], only: bool) -> Finding:
    users = "the steps" if only else ", ".join(stages)
    if image is None:
        return Finding(
            "image",
            "failed",
            f"No image is set for {users}.",
            "Build one with `make images`, push it, and set cluster.image=REGISTRY/NAME:TAG in "
            "the recipe, its cluster profile or an override. Where the Helm chart is installed, "
            "give --namespace instead.",
        )
    if image.startswith("REGISTRY/"):
        fix = "Replace REGISTRY with where you pushed the images of `make images`."
        return Finding("image", "failed", f"{image} is the example's image.", fix)
    if "@" in image:
        return Finding("image", "ok", f"{image}, for {users}, is pinned by digest.")
    return Finding(
        "image",
        "warning",
        f"{image}, for {users}, is not pinned: a later push changes what a schedule runs.",
        "Name it by digest, as REGISTRY/NAME@sha256:DIGEST.",
    )
