PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test install lint gpu-check

demo: install
	@if [ -t 0 ] && [ -t 1 ]; then $(BIN)/segtui --preset quickstart --tui; else $(BIN)/segtui --preset quickstart; fi

# Three workers for two cores, as many tests wait for processes that sleep. The tests start Python very often, so it
# gets our bytecode even where PYTHONDONTWRITEBYTECODE is set, and tests/quick_python.py.
test: install
	@$(BIN)/python -m compileall -q segtui
	@packages=$$(echo .venv/lib/python*/site-packages) && cp tests/quick_python.py "$$packages" && \
		echo 'import os; "PYTEST_VERSION" in os.environ and __import__("quick_python")' >"$$packages/quick_python.pth"
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It installs nothing, so that a GPU machine's own torch is the one that is checked. See docs/self-test.md.
gpu-check:
	PYTHON='$(PYTHON)' WEIGHTS='$(WEIGHTS)' OUT='$(OUT)' bash scripts/gpu_check.sh $(STEPS)

install: .venv/.installed

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "segtui needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev$(EXTRAS:%=,%)]'
	@touch $@
