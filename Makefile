# Every target sets up .venv first. It needs Python 3.11 or newer, and no key, Docker or root.
PYTHON ?= python3
# More than the two cores, because tests also wait.
WORKERS ?= 3
BIN := .venv/bin
READY := .venv/.ready
HARNESSES := PATH="$(CURDIR)/.harnesses/node_modules/.bin:$$PATH"
# The tests start hundreds of interpreters, which should not each compile the package.
unexport PYTHONDONTWRITEBYTECODE

TESTS := test test-slow test-verl test-trainers test-harnesses test-recipes
.PHONY: demo $(TESTS) lint bench site
# Tests run side by side, and torch's threads spin when they share a core.
$(TESTS): export OMP_NUM_THREADS = 1
# They compare with float32 on the CPU. On a GPU, run pytest tests/train/test_gpu.py.
$(TESTS): export CUDA_VISIBLE_DEVICES =
# glibc then keeps the memory of freed tensors, and does not fault it in again at every step.
test-recipes: export MALLOC_MMAP_MAX_ = 0
test-recipes: export MALLOC_TRIM_THRESHOLD_ = 4000000000

demo: $(READY)
	$(BIN)/forkyard improve depot --model hf/HuggingFaceTB/SmolLM2-135M-Instruct \
		-k 1 --temperature 0 --max-steps 6 --max-tokens 32

test: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "not slow and not recipes"

test-slow: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m slow --ignore tests/agents/harness

test-verl: $(READY) .venv-verl/.ready
	FORKYARD_VERL_PYTHON=$(CURDIR)/.venv-verl/bin/python $(BIN)/pytest -n $(WORKERS) tests/train/test_verl.py

# Not in CI, for the time that the two installs take.
test-trainers: $(READY) .venv-verifiers/.ready .venv-openenv/.ready
	FORKYARD_VERIFIERS_PYTHON=$(CURDIR)/.venv-verifiers/bin/python FORKYARD_OPENENV_PYTHON=$(CURDIR)/.venv-openenv/bin/python \
		$(BIN)/pytest tests/adapters/test_their_clients.py

test-harnesses: $(READY) .harnesses
	$(HARNESSES) $(BIN)/pytest -m slow tests/agents/harness

test-recipes: $(READY) .harnesses
	$(HARNESSES) $(BIN)/pytest -m recipes

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: $(READY)
	$(BIN)/mkdocs build

bench: $(READY)
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || exit; done

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Forkyard needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable '.[train,bedrock,postgres,kubernetes,ray,miniwob,swe,dev]'
	touch $@

.venv-verl/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-verl
	.venv-verl/bin/pip install --no-compile $(shell grep '^torch==' constraints.txt) verl==0.9.1 --editable '.[verl]'
	touch $@

.venv-verifiers/.ready: src/forkyard/adapters/verifiers/pyproject.toml
	$(PYTHON) -m venv .venv-verifiers
	.venv-verifiers/bin/pip install --no-compile verifiers==0.4.0 --editable src/forkyard/adapters/verifiers
	touch $@

.venv-openenv/.ready:
	$(PYTHON) -m venv .venv-openenv
	.venv-openenv/bin/pip install --no-compile openenv==0.10.0
	touch $@

.harnesses:
	npm install --prefix $@ --no-save --no-audit @openai/codex@0.177.3 @earendil-works/pi-coding-agent@1.10.0
