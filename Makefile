BIN := .venv/bin
READY := .venv/.ready
# Set CONDA= (empty) to use venv and pip even where a conda tool is installed.
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
PYTHON ?= python3
DATA_OPTION = $(if $(DATA),--data "$(DATA)")

# The environment is never activated, so its kernel would lose to the user's own.
export JUPYTER_PREFER_ENV_PATH := 1

.PHONY: help reports data lab test lint pairs bench

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-8s %s\n", $$1, $$2}' Makefile

reports: $(READY) ## Render every study whose data are present [STUDY=] [DATA=] [FORCE=1] [DEVICE=]
	@$(BIN)/lesion-audit reports $(STUDY) $(DATA_OPTION) $(if $(filter-out 0,$(FORCE)),--force) \
		$(if $(DEVICE),--device $(DEVICE))

data: $(READY) ## Download PAD-UFES-20 (3.6 GB) [STUDY=] [DATA=]
	@$(BIN)/lesion-audit fetch $(or $(STUDY),pad-ufes-20) $(DATA_OPTION)

lab: $(READY) | build/demo/predictions ## Open the notebooks in JupyterLab [DATA=]
	DATA="$(DATA)" $(BIN)/jupyter lab notebooks $(if $(filter 0,$(shell id -u)),--allow-root)

test: $(READY) ## Run the tests; those on real data need [DATA=]
	DATA="$(DATA)" OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(READY) ## Run ruff and mypy, and check the direction of imports and the notebook pairs
	$(BIN)/ruff check . && $(BIN)/ruff format --check . && $(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python .ci/pairs.py check

pairs: $(READY) ## Bring each .py and .ipynb in step, and strip outputs
	@$(BIN)/python .ci/pairs.py sync

bench: $(READY) ## Time the heavy steps beside their peers [DATA=]
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	DATA="$(DATA)" $(BIN)/python benchmarks/run.py

# Later notebooks read the results of earlier ones.
build/demo/predictions: | $(READY)
	@$(BIN)/lesion-audit reports demo

# The marker is written last, so an interrupted install starts again from nothing.
$(READY): environment.yml pyproject.toml
	rm -rf .venv
ifeq ($(CONDA),)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
else
	"$(CONDA)" env create --yes --prefix "$(CURDIR)/.venv" --file environment.yml
endif
	if [ -e .git ]; then $(BIN)/python .ci/pairs.py install; fi
	touch $@
