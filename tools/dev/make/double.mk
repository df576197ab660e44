# Checks of the CUDA back end that need no GPU.
#   make check-barriers              delete each __syncthreads in turn, in a copy, and demand that a test fails
#   make gpu-traffic PLAN=plan.pb    the launches and bytes of one step; RUN_FLAGS go to dpt-run
ifeq ($(NO_CUDA),)

.PHONY: check-barriers gpu-traffic
gpu-traffic: cuda-double
	@$(PYTHON) -B tools/dev/gpu/traffic.py $(BUILD) $(PLAN) $(RUN_FLAGS)

check-barriers: cuda-double $(GPU_TESTS)
	@$(PYTHON) -B tools/dev/gpu/barriers.py $(BUILD) $(GPU_TESTS)

check: $(DOUBLE)/test/threads
$(DOUBLE)/test/threads: $(BUILD)/obj/test/cuda/Inputs/threads.host.o $(DOUBLE)/lib/libcuda.so.1
	@mkdir -p $(@D)
	@$(LINK) $(SHARED_LAYOUT) -Wl,-rpath,'$$ORIGIN/../lib' -o $@ $^

endif
