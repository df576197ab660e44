# Checks of the CUDA back end that need no GPU.
#   make check-barriers              delete each __syncthreads in turn, in a copy, and demand that a test fails
#   make gpu-traffic PLAN=plan.pb    the launches and bytes of one step; RUN_FLAGS go to dpt-run
ifeq ($(NO_CUDA),)

.PHONY: check-barriers gpu-traffic
gpu-traffic: cuda-double
	@$(PYTHON) -B tools/dev/gpu/traffic.py $(BUILD) $(PLAN) $(RUN_FLAGS)

check-barriers: cuda-double $(GPU_TESTS)
	+@$(PYTHON) -B tools/dev/gpu/barriers.py $(BUILD) $(GPU_TESTS)

check: $(DOUBLE)/test/threads
$(DOUBLE)/test/threads: $(BUILD)/obj/test/cuda/Inputs/threads.host.o $(DOUBLE)/lib/libcuda.so.1
	@mkdir -p $(@D)
	@$(LINK) $(SHARED_LAYOUT) -Wl,-rpath,'$$ORIGIN/../lib' -o $@ $^

# The kernels' machine code for an H100, and what ptxas said of it. The build's own objects serve if they have that.
check: $(if $(SANITIZE),,$(CUDA_KERNELS:runtime/cuda/%=$(BUILD)/sm_90/%.o))
$(BUILD)/sm_90/%.o: $(BUILD)/obj/runtime/cuda/%.o
	@mkdir -p $(@D)
	@if grep -qs "for 'sm_90'" $(<:.o=.ptxas); then cp $< $(<:.o=.ptxas) $(@D); else echo NVCC $@; \
		$(NVCC) -std=c++17 -O2 -I. -I$(BUILD)/gen -arch=sm_90 -Xptxas=-v -cubin -o $@ runtime/cuda/$*.cu \
			2>$(@:.o=.ptxas) || { cat $(@:.o=.ptxas); exit 1; }; fi

endif
