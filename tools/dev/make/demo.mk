FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
DEMO := $(BUILD)/demo

$(DEMO)/%_lmdb: | $(BUILD)/bin/dpt-data
	@mkdir -p $(@D)
	$(BUILD)/bin/dpt-data $(FASHION_MNIST)/$*-images-idx3-ubyte.gz $(FASHION_MNIST)/$*-labels-idx1-ubyte.gz -o $@

demo: $(PROGRAMS) | $(DEMO)/train_lmdb $(DEMO)/t10k_lmdb
	$(BUILD)/bin/dpt-compile examples/lenet/predict_net.pbtxt -o $(DEMO)/plan.pb --devices 4 --shards 2 \
		--train-data $(DEMO)/train_lmdb --test-data $(DEMO)/t10k_lmdb --mean 73 --std 90 \
		--batch-size 128 --lr 0.04 --lr-policy cosine --warmup 50 --max-iter 1400 $(DEMO_FLAGS)
	$(BUILD)/bin/dpt-inspect $(DEMO)/plan.pb
	$(BUILD)/bin/dpt-run $(DEMO)/plan.pb --shuffle --save $(DEMO)/trained.pb --log $(DEMO)/log.jsonl
