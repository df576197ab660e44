# Checks of the CUDA back end that need no GPU.
ifeq ($(NO_CUDA),)

check: $(DOUBLE)/test/threads
$(DOUBLE)/test/threads: $(BUILD)/obj/test/cuda/Inputs/threads.host.o $(DOUBLE)/lib/libcuda.so.1
	@mkdir -p $(@D)
	@$(LINK) $(SHARED_LAYOUT) -Wl,-rpath,'$$ORIGIN/../lib' -o $@ $^

endif
