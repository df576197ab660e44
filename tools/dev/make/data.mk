check: $(BUILD)/test/data/support/read_batches
