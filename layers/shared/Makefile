# `sam build` runs this in a copy of this folder. It needs uv or pip, but neither Docker nor Python 3.13.
# No recipe may use a pipe: SAM would report success after the first command had failed.

# SAM does not pass on the template's architecture. Only builds that run on this machine change it.
REDRIVER_LAYER_CPU ?= aarch64
UV ?= $(shell command -v uv)
TARGET := $(ARTIFACTS_DIR)/python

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
