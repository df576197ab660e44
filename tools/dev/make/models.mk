#   make check-models                  pretrained models against onnxruntime and PyTorch; see tools/dev/models/README.md
#   make check-models MODELS=resnet18  some of them
DPT_PEERS ?= $(HOME)/.cache/dpt-peers
ONNX_PYTHON ?= $(DPT_PEERS)/onnx/bin/python

.PHONY: check-models
check-models: all
	@command -v $(ONNX_PYTHON) >/dev/null || \
		{ echo "error: cannot find $(ONNX_PYTHON); tools/dev/models/README.md says how to install it" >&2; exit 1; }
	@$(ONNX_PYTHON) -B tools/dev/models/check_models.py --bin $(BUILD)/bin $(MODELS)
