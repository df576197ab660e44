#   make check-onnx-nodes                        the node tests of the onnx package, forward; see `make check-models`
#   make check-onnx-nodes NODES="'lstm*' 'gemm*'"  some of them
.PHONY: check-onnx-nodes
check-onnx-nodes: all
	@command -v $(ONNX_PYTHON) >/dev/null || \
		{ echo "error: cannot find $(ONNX_PYTHON); tools/dev/models/README.md says how to install it" >&2; exit 1; }
	@$(ONNX_PYTHON) -B tools/dev/onnx_node_tests.py --bin $(BUILD)/bin $(NODES)
