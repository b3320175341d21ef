# PYTHON must be 3.10 to 3.12. CARLA picks the client's version, such as CARLA=0.9.15 on Python 3.10.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
TESTS ?= tests
# The tests start hundreds of interpreters. Without bytecode, each compiles again what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-system lint bench
run: $(VENV)/.core
	tests/isolated $(BIN)/routewarden run out --count 3 --set server.standin=true

# Three workers keep two cores busy, since many tests wait for a process or a deadline.
test: $(VENV)/.test
	tests/isolated $(BIN)/pytest -q -n 3 --dist worksteal -m "not system and not slow" $(TESTS)

test-slow: $(VENV)/.test-slow .venv-studio/.ready .venv-readers/.ready
	$(BIN)/python -c 'import huggingface_hub as h; h.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")'
	tests/isolated $(BIN)/pytest -q -n 2 --dist worksteal -m slow $(TESTS)

test-system: $(VENV)/.test
	$(BIN)/pytest -q -m system tests/system

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tests/check_doc_examples.py
	$(BIN)/lint-imports

bench: $(VENV)/.test
	tests/isolated $(BIN)/python -m benchmarks.speed $(if $(PEER),--peer "$(PEER)" --peer-python "$(PEER_PYTHON)") \
		$(if $(MAPS),--maps "$(MAPS)") $(ROUTES)

$(VENV)/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable . $(if $(CARLA),carla==$(CARLA))
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.core
	$(PIP) --editable ".[$*]"
	touch $@

# deface is here for its face detector alone. Its dependencies would bring a second OpenCV.
$(VENV)/.test-slow: $(VENV)/.test
	$(PIP) --editable ".[test-slow]"
	$(PIP) --no-deps deface
	touch $@

.venv-studio/.ready:
	$(PYTHON) -m venv .venv-studio
	.venv-studio/bin/pip install --quiet label-studio==1.23.2
	touch $@

# The readers that judge `export`. The devkit needs NumPy 1, which newer pyarrow refuses. py123d gets only what reading
# needs, since all its dependencies take 1.9 GB.
.venv-readers/.ready:
	$(PYTHON) -m venv .venv-readers
	.venv-readers/bin/pip install --quiet --no-compile nuscenes-devkit==1.2.0 pyarrow==21.0.0 \
		DracoPy 'laspy[lazrs]' msgpack networkx omegaconf pandas psutil ray trimesh typing-extensions
	.venv-readers/bin/pip install --quiet --no-compile --no-deps py123d==0.7.0
	touch $@
