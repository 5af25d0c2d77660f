PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -rs
# Without a Docker engine, the Compose tests are selected only so that they say why they are skipped.
QUICK = not slow $(shell docker info >/dev/null 2>&1 || echo or docker)

.PHONY: demo docs test test-slow test-compose test-thorough test-pretrained lint

demo: $(VENV)/.demo
	$(BIN)/python examples/digits.py

test: $(VENV)/.test
	$(PYTEST) -n auto --dist worksteal -m "$(QUICK)"

# The second line needs the machine to itself: 12 GiB of memory, and quiet for counting rounds.
test-slow: $(VENV)/.test
	$(PYTEST) -n auto --dist worksteal -m "slow and not docker and not pretrained and not thorough" \
	  --ignore tests/deploy/test_scale.py
	$(PYTEST) -m "not thorough" tests/deploy/test_scale.py

test-compose: $(VENV)/.test
	$(PYTEST) -m docker tests/deploy

# The second line needs a machine with 24 GiB of memory.
test-thorough: $(VENV)/.test $(VENV)/.pretrained
	$(PYTEST) -n auto --dist worksteal -m "thorough and not pretrained"
	$(PYTEST) -m "thorough and pretrained" tests/test_examples.py

# These download their models from Hugging Face.
test-pretrained: $(VENV)/.test $(VENV)/.pretrained
	$(PYTEST) -m "pretrained and not thorough" tests/test_examples.py tests/onnx

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.docs
	rm -rf build/manual && mkdir -p build/manual
	cp -R *.md docs examples build/manual
	$(BIN)/mkdocs build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installs the package with one of the extras in setup.cfg.
$(VENV)/.%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
