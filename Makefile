# Each target installs what it needs into a virtual environment of its own, under .venv/.
# Any Python starts uv, which finds or downloads the one that .python-version names.
PYTHON ?= python3
UV = .venv/uv/bin/uv --quiet

# The tests start hundreds of Python processes, which take several times as long without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

PYTEST = python -m pytest -q -n auto --dist loadfile
ENGINE_TESTS = python -m pytest -q tests/learn/test_engine.py tests/model/test_predict.py

.PHONY: test test-suite test-bounds test-plain test-lowest lint demo benchmark
.PRECIOUS: .venv/%/ready

test: .venv/test/ready
ifdef ARGS
	.venv/test/bin/$(PYTEST) $(ARGS)
else
	$(MAKE) --jobs 2 test-suite test-bounds test-plain
endif

test-suite: .venv/test/ready
	.venv/test/bin/$(PYTEST)

# Compiled kernels check no index, so the engine's tests run twice more: with checks, and as plain Python.
test-bounds: .venv/test/ready
	NUMBA_BOUNDSCHECK=1 .venv/test/bin/$(ENGINE_TESTS)

test-plain: .venv/test/ready
	NUMBA_DISABLE_JIT=1 .venv/test/bin/$(ENGINE_TESTS) -k "not threads and not large_tree"

# With the oldest dependencies that pyproject.toml allows.
test-lowest: .venv/uv/bin/uv
	$(UV) venv --clear .venv/lowest
	$(UV) pip compile --python .venv/lowest --resolution lowest-direct \
		--extra service --extra dask pyproject.toml >.venv/lowest/pins.txt
	$(UV) pip install --python .venv/lowest --constraint .venv/lowest/pins.txt --editable '.[test]'
	.venv/lowest/bin/$(PYTEST) $(ARGS)

lint: .venv/lint/ready
	.venv/lint/bin/ruff check
	.venv/lint/bin/ruff format --check
	.venv/lint/bin/mypy
	.venv/lint/bin/lint-imports

demo: .venv/demo/ready
	.venv/demo/bin/glasstree fit tests/classics/data/credit_g.csv --target class

benchmark: .venv/benchmark/ready
	.venv/benchmark/bin/python -m benchmarks $(ARGS)

# The demo needs no extra; every other target has one of its own name in pyproject.toml.
.venv/%/ready: pyproject.toml .python-version | .venv/uv/bin/uv
	$(UV) venv --clear .venv/$*
	$(UV) pip install --python .venv/$* --editable '.$(if $(filter demo,$*),,[$*])'
	touch $@

.venv/uv/bin/uv:
	$(PYTHON) -m venv .venv/uv
	.venv/uv/bin/python -m pip install --quiet --disable-pip-version-check uv
