#   make check-convolutions                                       1,000 random shapes against plain loops
#   make check-convolutions SWEEP_FLAGS='--seed 4711 --count 1'   one of them again
.PHONY: check-convolutions
check-convolutions: $(BUILD)/test/runtime/random_convolutions
	OMP_WAIT_POLICY=passive $< $(SWEEP_FLAGS)
