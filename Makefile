# Each target makes the virtual environment that it needs, from this checkout.

PYTHON ?= python3
DEMO := .venv/bin
DEV := .venv-dev/bin
FLOORS := .venv-floors
INTEL := .venv-intel
MODEL := examples/digits.onnx
SAMPLE := examples/seven.npy
WINE_PYTEST := $(PYTHON) -m tools.wine -m pytest -q -p no:cacheprovider

.PHONY: demo test lint index docs picture floors intel wine wine-quick clean

demo: .venv/installed
	$(DEMO)/nnkit inspect $(MODEL)
	$(DEMO)/nnkit validate $(MODEL)
	$(DEMO)/nnkit devices
	$(DEMO)/nnkit run $(MODEL) $(SAMPLE) --expect examples/seven_probabilities.npy
	@# Exit code 3 means that this machine has no OpenCL device; the message says what to install.
	$(DEMO)/nnkit run $(MODEL) $(SAMPLE) --expect examples/seven_probabilities.npy --backend cl; \
	status=$$?; [ $$status -eq 0 ] && backends=cpu,cl || backends=cpu; \
	[ $$status -eq 0 -o $$status -eq 3 ] && $(DEMO)/nnkit bench $(MODEL) $(SAMPLE) --backend $$backends

test: .venv-dev/installed
	OPENBLAS_NUM_THREADS=1 $(DEV)/pytest -q -n auto --dist worksteal $(ARGS)

lint: .venv-dev/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check nnkit tests examples benchmarks tools
	$(DEV)/mypy
	$(DEV)/lint-imports

index: .venv-dev/installed
	$(DEV)/python -m tools.operator_index

docs: .venv-dev/installed
	PYTHONPATH=tests $(DEV)/python -m tools.operator_table
	PYTHONPATH=tests $(DEV)/python -m tools.refusal_table

picture: .venv-dev/installed
	PYTHONPATH=tests $(DEV)/python -m tools.picture

# Installs the oldest dependencies that pyproject.toml allows, and tests them. It first runs without
# the tests' own packages, which would hide a dependency that is not declared.
floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) tools/floors.py | tee $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --constraint $(FLOORS)/floors.txt --editable '.[pocl]'
	$(FLOORS)/bin/nnkit compare $(MODEL) $(SAMPLE) --backend cpu,cl
	$(FLOORS)/bin/nnkit convert $(MODEL) $(FLOORS)/digits.tflite
	$(FLOORS)/bin/pip install --quiet --constraint $(FLOORS)/floors.txt --editable '.[pocl,test]'
	$(FLOORS)/bin/pytest -q $(or $(ARGS),-n auto)

# Tests Windows under Wine, on x86-64 Linux. It needs micromamba, and installs the rest.
wine: .venv-dev/installed
	command -v wine || $$([ $$(id -u) = 0 ] || echo sudo) apt-get install -y --no-install-recommends wine wine64
	$(WINE_PYTEST) tests/support/test_every_system.py tests/kernels/test_other_machines.py -k 'not test_arm'
	$(DEV)/mypy --platform win32 --cache-dir .mypy_cache/win32 -m nnkit.support.host.windows
	$(DEV)/pytest -q tests/project/readme_under_wine.py

wine-quick:
	timeout 300 $(WINE_PYTEST) tests/support/test_every_system.py -k 'not (converted or cache or runtime or clock or standard_input)'

# Runs every kernel on Intel's OpenCL runtime, with each kind of schedule. No other program sees it.
intel: .venv/installed
	$(PYTHON) -m venv $(INTEL)
	$(INTEL)/bin/pip install --quiet intel-opencl-rt intel-cmplr-lib-rt
	mkdir -p $(INTEL)/vendors
	echo $(abspath $(INTEL))/lib/libintelocl.so > $(INTEL)/vendors/intel.icd
	for schedules in cpu gpu; do \
	  OCL_ICD_VENDORS=$(abspath $(INTEL))/vendors NNKIT_CL_SCHEDULES=$$schedules \
	  $(DEMO)/nnkit devices --test --device 'Intel(R) OpenCL' || exit; \
	done

.venv/installed: EXTRAS := pocl,images,audio
.venv-dev/installed: EXTRAS := pocl,test,lint
.venv/installed .venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(PIP_FLAGS) --editable '.[$(EXTRAS)]'
	touch $@

clean:
	rm -rf .venv .venv-dev $(FLOORS) $(INTEL) .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
