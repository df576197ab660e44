# The shim's sum is an `omp simd` loop.
$(BUILD)/obj/runtime/comm/gloo.o: CXX_FLAGS += -fopenmp-simd
