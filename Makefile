PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start Python some hundred times, and bytecode is made only at a module's first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve kernels test test-quick floors test-floors lint bench bench-import bench-lab bench-writing soak fuzz gpu-check

serve: $(VENV)/.service
	$(BIN)/batchwell serve $(ARGS)

# Compiles the service's kernels into their cache. Otherwise the first tests all wait for that.
kernels: $(VENV)/.service
	$(BIN)/python -c 'import tests.support.warmed_up'

# Many tests wait for a timeout or a server, so there is one worker more than there are cores.
PYTEST := $(BIN)/pytest --numprocesses $(shell expr $$(nproc || echo 2) + 1) --maxprocesses 8 --dist worksteal

test: $(VENV)/.dev
	$(PYTEST) --durations 20 $(ARGS)

test-quick: $(VENV)/.dev
	$(PYTEST) -m 'not (slow or triton or gpu)' --ignore tests/integrations $(ARGS)

# Each floor of pyproject.toml as a pin. Of two for one package, the higher.
floors:
	@grep -oE '"[a-z0-9-]+(\[[a-z0-9,]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"([a-z0-9-]+).*>=/\1==/' | sort -Vr | sort -sut= -k1,1

# The oldest Python, with the lowest version of each package that pyproject.toml allows. That Ray fails
# with protobuf 7.
test-floors: OLDEST_PYTHON ?= python3.10
test-floors:
	$(OLDEST_PYTHON) -m venv .venv-floors
	$(MAKE) --silent --no-print-directory floors > .venv-floors/floors.txt
	.venv-floors/bin/pip install --constraint .venv-floors/floors.txt --editable '.[hdf5,lmdb,ray,remote,score]' \
		accelerate 'datasets>=2.21' jax 'protobuf<7' lightning tensorboard timm webdataset hypothesis kubernetes-validate pytest pytest-xdist pyyaml
	.venv-floors/bin/pytest --numprocesses 2 --dist loadfile -m 'not (triton or gpu)' \
		--ignore tests/api/test_openapi.py --ignore tests/integrations/page $(foreach tools,frameworks like_a_dataloader install,--ignore tests/integrations/test_$(tools).py) $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench .venv-peers/.installed
	$(BIN)/python -m benchmarks.throughput --peers .venv-peers/bin/python $(ARGS)

bench-import: $(VENV)/.dev
	$(BIN)/python -m benchmarks.ingest $(ARGS)

bench-writing: $(VENV)/.dev
	$(BIN)/python -m benchmarks.writing $(ARGS)

bench-lab: $(VENV)/.dev
	$(BIN)/python -m benchmarks.lab $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

fuzz: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet atheris
	for target in headers frames parts idx ops jpeg; do \
		$(BIN)/python -m tests.fuzz $$target -max_total_time=$(or $(FUZZ_SECONDS),60) || exit; \
	done

# FFCV compiles against system libraries, and races only where that works.
.venv-peers/.installed: Makefile
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install tensorflow-cpu nvidia-dali-cuda120 torchvision turboloader litdata grain pylance datasets
	-pkg-config --exists opencv4 libturbojpeg && .venv-peers/bin/pip install ffcv
	touch $@

# With PY=python3 it installs nothing, and uses that interpreter's packages.
gpu-check: export PYTHONPATH := $(CURDIR)/client:$(CURDIR)/service:$(PYTHONPATH)
gpu-check: $(if $(PY),,$(VENV)/.dev)
	$(or $(PY),$(BIN)/python) -c 'import torch; print(torch.cuda.get_device_name())'
	BATCHWELL_TEST_GPU=1 $(or $(PY),$(BIN)/python) -m pytest -m gpu tests/engine/test_backends.py tests/engine/test_cuda.py
	$(or $(PY),$(BIN)/python) -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra, so that pip runs again only when the requirements change. Compiling every
# package's bytecode takes over a minute, and most of it is never imported.
$(VENV)/.service $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --no-compile --editable '.[$*]'
	touch $@
