# A thin front for the `sparring` command. Every target first installs what it needs in .venv.

PYTHON ?= python3
RECIPE ?= go-small
BIN := .venv/bin
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed
PEERS := .venv/peers
# Most of pip's time would go to byte-compiling modules that are never imported.
PIP := $(BIN)/python -m pip install --quiet --no-deps --no-compile
# pip waits for one download at a time, on one core, so four of them share the lines of a lock.
install_lock = printf '%s\n' 0 1 2 3 | xargs -P 4 -I SHARE sh -c \
	'awk "NR % 4 == SHARE" $1 | $(PIP) --requirement /dev/stdin' >&2
# Orbax and TFDS require these for features that Sparring never uses, so `make run` goes without.
UNUSED := array-record gcsfs google-auth-oauthlib google-cloud-storage-control \
	grpc-google-iam-v1 grpcio grpcio-status
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

# What the user gives reaches the command through the environment, so no shell reads it as code.
given = $(if $(value $1),$2 "$$SPARRING_MAKE_$1")
$(foreach name,RECIPE STORE HOST PROFILE CRON BACKEND,$(eval export SPARRING_MAKE_$(name) := $$(value $(name))))
unexport RECIPE STORE HOST PROFILE CRON BACKEND
recipe = $(call given,RECIPE) $(ARGS) $(call given,STORE,--store)
backend = $(call given,BACKEND,--backend)
cluster = $(backend) $(call given,HOST,--host) $(call given,PROFILE,--profile)

.DEFAULT_GOAL := help
.PHONY: help install run test test-long extras e2e lint compile submit schedule images device-check bench docs site lock

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "  make %-12s %s\n", $$1, $$2}'
	@echo 'Variables: RECIPE=go-small BACKEND= STORE= HOST= PROFILE= CRON= VARIANT= ARGS="key=value --flag"'

install: $(INSTALLED) ## Install all that development needs

run: $(RUNNABLE) ## Train here: add generations to RECIPE's line
	@$(BIN)/sparring run $(recipe) $(backend)

compile: $(RUNNABLE) ## Write RECIPE's pipeline to pipeline.yaml
	@$(BIN)/sparring compile $(recipe) $(backend) $(call given,PROFILE,--profile) -o pipeline.yaml

submit: $(RUNNABLE) ## Start a run on the Kubeflow at HOST, or with BACKEND=argo on Argo
	@$(BIN)/sparring submit $(recipe) $(cluster)

schedule: $(RUNNABLE) ## Retrain on HOST at the times in CRON
	@$(BIN)/sparring schedule create $(recipe) $(cluster) $(call given,CRON,--cron)

images: ## Build the component images (REGISTRY=, TAG=, VARIANTS=, PUSH=1)
	@images/build

device-check: $(RUNNABLE) ## Check a GPU or TPU against the CPU (VARIANT=cuda, cuda13 or tpu installs its libraries)
	$(if $(filter-out cuda cuda13 tpu,$(VARIANT)),$(error VARIANT is '$(VARIANT)'. Use cuda, cuda13 or tpu))
	@$(if $(VARIANT),$(call install_lock,images/$(VARIANT).lock))
	@$(BIN)/sparring device-check $(ARGS)

bench: $(INSTALLED) $(if $(findstring --beside,$(ARGS)),,$(PEERS)/installed) ## Time Sparring beside its peers
	@PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.speed $(ARGS)

docs: $(INSTALLED) ## Write the manual's reference and its tables of keys from the code
	@$(BIN)/python docs/key_tables.py
	@$(BIN)/python -m docs.reference_pages

site: $(INSTALLED) ## Build the manual into build/site, and check its links
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

lint: site ## Check style, types, the order of imports and the manual
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: lint ## Lint, then run the quick tests
	$(PYTEST) -m 'not slow' $(ARGS)

test-long: $(INSTALLED) ## Run the other tests: images, chaos, learning and whole runs
	$(PYTEST) -m slow $(ARGS)

e2e: $(INSTALLED) ## Run the end-to-end suite on the live cluster of PROFILE, with STORE
	$(BIN)/pytest tests/e2e --confcutdir tests/e2e -n 4 --maxschedchunk 1 --timeout 7200 \
		$(cluster) $(call given,STORE,--store) $(ARGS)

extras: $(INSTALLED) ## Try each extra at its lowest and newest versions (needs uv)
	@$(BIN)/python -m benchmarks.extras $(ARGS)

lock: ## Pin pyproject.toml's dependencies again (needs uv)
	uv pip compile -q --universal --python-version 3.11 --extra dev --extra s3 --extra wandb \
		--no-header --no-annotate pyproject.toml -o requirements.lock
	uv pip compile -q --universal --python-version 3.11 --extra s3 --constraint requirements.lock \
		$(addprefix --no-emit-package=,$(UNUSED)) \
		--no-header --no-annotate pyproject.toml -o requirements-run.lock
	images/lock

$(PEERS)/installed: benchmarks/speed/peers.txt | $(INSTALLED)
	@$(PIP) --upgrade --target $(PEERS) --requirement $< >&2
	@touch $@

$(RUNNABLE): pyproject.toml requirements-run.lock
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Sparring needs Python 3.11 or 3.12. Name one: make PYTHON=python3.11")'
	@echo "Installing the pinned packages into .venv" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@{ echo '--editable .'; cat requirements-run.lock; } >.venv/wanted.txt
	@$(call install_lock,.venv/wanted.txt)
	@touch $@

$(INSTALLED): $(RUNNABLE) requirements.lock
	@echo "Installing the packages for development" >&2
	@$(call install_lock,requirements.lock)
	@touch $@
