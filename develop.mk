# Targets for working on inferstack itself. Projects that `inferstack init` writes do not have them.
PYTEST := $(BIN)/python -m pytest
# Tests start Python hundreds of times, and each start would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
# Longest first.
TIERS := cluster ssh upgrade local runai edge vllm policy install planner oracle monitoring
# Much of each tier is waiting, so three at once fit two cores.
AT_ONCE := --jobs 3 --keep-going $(if $(filter output-sync,$(.FEATURES)),--output-sync)

.PHONY: lint test test-ci test-all reference $(TIERS:%=test-%) bench-edge bench-planner bench-preview bench-healing requirements

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --cache-dir "$$($(BIN)/python -c 'from inferstack.toolchain.cache import *; print(cache_dir())')/mypy"
	$(BIN)/lint-imports --no-cache
	$(BIN)/shellcheck .ci/run $$(find components tests .github -name '*.sh')

test: lint
	$(PYTEST) tests/unit examples tests/integration/dev

# The upgrade tier comes last, because its thorough tests need the cluster.
test-all: test
	$(MAKE) $(AT_ONCE) $(filter-out test-upgrade,$(TIERS:%=test-%))
	$(MAKE) test-upgrade

test-ci: $(VENV)
	$(MAKE) $(AT_ONCE) $(TIERS:%=test-%) PYTEST_FLAGS='-m "not thorough"'

$(TIERS:%=test-%): test-%: $(VENV)
	$(PYTEST) --durations 5 $(PYTEST_FLAGS) tests/integration/$*

bench-planner: $(VENV)
	@missed=0; for part in accuracy serving speed; do $(BIN)/python -m benchmarks.planner_$$part || missed=1; done; exit $$missed

bench-edge bench-preview bench-healing: bench-%: $(VENV)
	@$(BIN)/python -m benchmarks.$*

requirements: $(VENV)
	{ head -n 2 requirements.txt; $(BIN)/uv pip compile --quiet --system-certs --universal --python-version 3.11 \
		--no-annotate --no-header pyproject.toml --group dev; } > requirements.new
	mv requirements.new requirements.txt

# The first run downloads the source of every vLLM release, about 2.5 GB.
reference: $(VENV)
	$(BIN)/python -m tools.vllm_tables
	$(BIN)/inferstack schema > stack.schema.json
	$(BIN)/inferstack schema --markdown > docs/configuration.md
	$(BIN)/inferstack schema --components > docs/api.md
