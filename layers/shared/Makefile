# `sam build` runs this in a copy of this folder. It needs uv or pip, but neither Docker nor Python 3.13.
# No recipe may use a pipe: SAM would report success after the first command had failed.

# SAM does not pass on the template's architecture. Only builds that run on this machine change it.
REDRIVER_LAYER_CPU ?= aarch64
UV ?= $(shell command -v uv)
TARGET := $(ARTIFACTS_DIR)/python
# Lambda cannot write bytecode to a layer, and only 3.13 can make it here. A version manager's shim may not run.
PYTHON_313 ?= $(shell python3.13 -c 'import sys; print(sys.executable)' 2>/dev/null)

ifneq ($(UV),)
INSTALL := "$(UV)" pip install --python-platform $(REDRIVER_LAYER_CPU)-manylinux_2_34
else
INSTALL := python3 -m pip install --no-compile \
	$(foreach tag,manylinux2014 manylinux_2_28 manylinux_2_34,--platform $(tag)_$(REDRIVER_LAYER_CPU))
endif

.PHONY: build-SharedLayer

build-SharedLayer:
	$(INSTALL) --quiet --target "$(TARGET)" --python-version 3.13 --only-binary :all: \
		--no-deps --require-hashes -r requirements.txt
	cp -R redriver "$(TARGET)/"
	rm -rf "$(TARGET)/redriver/cli" "$(TARGET)/redriver/console" "$(TARGET)/redriver/local" \
		"$(TARGET)/bin" "$(TARGET)/.lock"
	find "$(TARGET)" -name __pycache__ -prune -exec rm -rf {} +
	$(if $(PYTHON_313),"$(PYTHON_313)" -m compileall -q -j 0 --invalidation-mode unchecked-hash "$(TARGET)", \
		@echo "No Python 3.13 was found, so the layer has no bytecode, and cold starts will take longer.")
