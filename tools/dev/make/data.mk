check: $(BUILD)/test/data/support/read_batches $(BUILD)/test/onnx/support/save_within
