# The CUDA back end, lib/dpt/libdpt-cuda.so. It is built if nvcc, cuBLAS, cuDNN and NCCL are found.
#   make CUDA=1            insist on it; CUDA=0 leaves it out. NVCC and CUDA_LIBRARIES (more prefixes) say where to look
#   make CUDA_ARCH=sm_90   from now on one architecture, as nvcc's -arch: much quicker than the default, all
#   make cuda-compile WITH_NVCC=FILE   only compile it, with another toolkit, for that one's oldest architecture
#   make cuda-double       programs in build/double/bin that run it on the test double
#   make gpu-check         test it on this machine's GPUs, and time it; PARTS='training nccl' runs some parts
#   make bundle            build/dpt-bundle.tar.gz, for machines that have only NVIDIA's libraries
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
# The toolkit comes first, and last what NVIDIA's wheels have installed for PYTHON, as they do with PyTorch.
CUDA_PREFIXES := $(if $(NVCC),$(realpath $(dir $(realpath $(NVCC))).. $(dir $(NVCC)).. $(CUDA_LIBRARIES) \
	$(if $(filter 0,$(CUDA)),,$(shell $(PYTHON) -B tools/dev/gpu/wheels.py 2>/dev/null))))
once_each = $(if $(1),$(firstword $(1)) $(call once_each,$(filter-out $(firstword $(1)),$(1))))
cuda_folders = $(call once_each,$(realpath \
	$(wildcard $(foreach prefix,$(filter-out /usr,$(CUDA_PREFIXES)),$(addprefix $(prefix)/,$(1))))))
CUDA_INCLUDE_FOLDERS := $(call cuda_folders,include targets/*/include)
CUDA_LIB_FOLDERS := $(call cuda_folders,lib lib64 targets/*/lib)
CUDA_INCLUDES := $(addprefix -isystem ,$(CUDA_INCLUDE_FOLDERS))
CUDA_MISSING := $(strip $(if $(realpath $(NVCC)),$(foreach header,cublasLt.h cudnn.h nccl.h, \
	$(if $(wildcard $(addsuffix /$(header),$(CUDA_INCLUDE_FOLDERS) /usr/include /usr/include/*-linux-gnu)),,$(header))),nvcc))
# $(call cuda_too_old,HEADER,MACRO,LEAST): not empty if the header defines a smaller number.
cuda_too_old = $(shell awk '$$2 == "$(2)" && $$3 + 0 < $(3) { print 1 }' /dev/null \
	$(firstword $(wildcard $(addsuffix /$(1),$(CUDA_INCLUDE_FOLDERS) /usr/include /usr/include/*-linux-gnu))))
CUDA_MISSING := $(strip $(CUDA_MISSING) $(if $(call cuda_too_old,cudnn_version.h,CUDNN_MAJOR,9),cuDNN 9) \
	$(if $(call cuda_too_old,nccl.h,NCCL_VERSION_CODE,22300),NCCL 2.23))

.PHONY: bundle cuda-compile cuda-double cuda-objects gpu-check
ifneq ($(CUDA_MISSING)$(filter 0,$(CUDA)),)

NO_CUDA := $(if $(CUDA_MISSING),cannot find $(CUDA_MISSING); set NVCC or CUDA_LIBRARIES,CUDA=0 leaves it out)
$(if $(filter 1,$(CUDA)),$(error no CUDA back end: $(NO_CUDA)))
NOT_BUILT += runtime/cuda/% test/cuda/%
cuda-double cuda-objects:
	$(error no CUDA back end: $(NO_CUDA))

else

# Machine code serves its generation's later GPUs too, on any driver of the same major version. The newest one's PTX is
# for GPUs to come. Kernels need 7.0, and a toolkit knows only some of these.
CUDA_GENERATIONS = $(filter $(subst sm_,,$(shell $(NVCC) --list-gpu-code)),70 75 80 90 100 120)
# A build keeps the choice that it was last given, so that the tests and `make install` do not compile again.
CUDA_LAST_ARCH := $(patsubst .%,%,$(suffix $(firstword $(wildcard $(BUILD)/gen/cuda-arch.*))))
CUDA_ARCH ?= $(or $(if $(filter bundle gpu-check,$(MAKECMDGOALS)),,$(CUDA_LAST_ARCH)),all)
CUDA_CODE_all = $(foreach number,$(CUDA_GENERATIONS),-gencode=arch=compute_$(number),code=sm_$(number)) \
	$(foreach number,$(lastword $(CUDA_GENERATIONS)),-gencode=arch=compute_$(number),code=compute_$(number))
CUDA_CODE_oldest = -arch=sm_$(firstword $(CUDA_GENERATIONS))
NVCC_FLAGS = -std=c++17 -O2 -I. -I$(BUILD)/gen $(or $(CUDA_CODE_$(CUDA_ARCH)),-arch=$(CUDA_ARCH)) -MMD -MP \
	-Wno-deprecated-gpu-targets \
	$(addprefix -Xcompiler=,-fPIC $(WARNINGS)) $(if $(WERROR),--Werror=all-warnings)
CUDA_KERNELS := $(basename $(wildcard runtime/cuda/*.cu))
CUDA_MODULE := $(BUILD)/lib/dpt/libdpt-cuda.so
DOUBLE := $(BUILD)/double
all: $(CUDA_MODULE)
TIDY_FLAGS += $(CUDA_INCLUDES)
$(BUILD)/obj/runtime/cuda/%.o $(BUILD)/obj/test/cuda/%.o: C_FLAGS += $(CUDA_INCLUDES)

# Its name changes with CUDA_ARCH, and the kernels are then compiled again.
CUDA_ARCH_STAMP := $(BUILD)/gen/cuda-arch.$(CUDA_ARCH)
$(CUDA_ARCH_STAMP):
	@mkdir -p $(@D)
	@rm -f $(basename $@).*
	@touch $@
.PHONY: $(if $(wildcard $(CUDA_ARCH_STAMP)),,$(CUDA_ARCH_STAMP))

$(BUILD)/obj/%.o: %.cu $(CUDA_ARCH_STAMP) | $(GENERATED)
	@mkdir -p $(@D)
	@echo NVCC $<
	@$(NVCC) $(NVCC_FLAGS) -Xptxas=-v -c -o $@ $< 2>$(@:.o=.ptxas); status=$$?; \
		grep -v '^ptxas info\|bytes stack frame' $(@:.o=.ptxas) >&2; exit $$status

# For the double, the same kernels are compiled for the host. As nvcc does, it fuses products with sums.
HOST_FMA := -ffp-contract=fast $(shell grep -qsw fma /proc/cpuinfo && echo -mfma)
SHARED_LAYOUT := -Wl,-T,test/cuda/support/shared.ld
$(BUILD)/obj/%.host.o: %.cu | $(GENERATED)
	@mkdir -p $(@D)
	@echo CXX $<
	@$(CXX) -Itest/cuda/support/include $(CUDA_INCLUDES) $(CXX_FLAGS) $(HOST_FMA) -fno-strict-aliasing \
		-Wno-unknown-pragmas -x c++ -c -o $@ $<

# Wheels have their libraries only under the names with versions.
CUDA_MAJOR = $(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
cuda-objects: $(call objects,runtime/cuda)
$(CUDA_MODULE) cuda-objects: $(CUDA_KERNELS:%=$(BUILD)/obj/%.o)
$(CUDA_MODULE): LIBS = $(foreach folder,$(CUDA_LIB_FOLDERS),-L$(folder) -Xlinker -rpath=$(folder)) \
	-lcudart_static -l:libcublasLt.so.$(CUDA_MAJOR) -l:libcudnn.so.9 -lrt
$(DOUBLE)/lib/libdpt-cuda.so: private LIBS := $(SHARED_LAYOUT) -Wl,--wrap=dpt_cuda_launch,--wrap=dpt_cuda_unpack
$(DOUBLE)/lib/libdpt-cuda.so: $(call objects,test/cuda/support/module)
$(DOUBLE)/lib/libdpt-cuda.so: $(CUDA_KERNELS:%=$(BUILD)/obj/%.host.o) $(DOUBLE)/lib/libcuda.so.1
$(CUDA_MODULE) $(DOUBLE)/lib/libdpt-cuda.so: $(call objects,runtime/cuda) $(call layers,runtime) runtime/cuda/exports.map
	@mkdir -p $(@D)
	@echo LINK $@
	@$(LINK) -shared -Wl,-z,defs,--version-script,$(filter %.map,$^) -o $@ $(filter %.o,$^) $(filter %.a %.1,$^) \
		$(LIBS) $(RUNTIME_LIBS) $(BASE_LIBS) $(LDLIBS)

# One library stands in for the driver and for all of NVIDIA's libraries.
$(DOUBLE)/lib/libcuda.so.1: $(call objects,test/cuda/support) $(BUILD)/obj/test/support/naive.o
	@mkdir -p $(@D)
	@echo LINK $@
	@$(LINK) -shared -Wl,-z,defs,-soname,$(@F) -o $@ $^ -lm
	@ln -sf $(@F) $(@D)/libnccl.so.2

$(DOUBLE)/bin/%: test/cuda/support/on-double
	@install -D $< $@

# For DPT_DOUBLE_CUDNN: the stub driver and the real cuDNN, if there is a stub and cuDNN is new enough for attention.
cuda_library = $(realpath $(firstword $(wildcard $(addsuffix /$(1),$(CUDA_LIB_FOLDERS) $(wildcard /usr/lib/*-linux-gnu)))))
REAL_CUDNN := $(if $(call cuda_too_old,cudnn_version.h,CUDNN_MINOR,16),, \
	$(call cuda_library,stubs/libcuda.so) $(call cuda_library,libcudnn.so.9))
$(DOUBLE)/real-cudnn:
	@mkdir -p $(@D)
	@echo $(REAL_CUDNN) | tr ' ' : >$@

cuda-double: $(if $(word 2,$(REAL_CUDNN)),$(DOUBLE)/real-cudnn)
cuda-double: $(PROGRAMS) $(PROGRAMS:$(BUILD)/%=$(DOUBLE)/%) $(DOUBLE)/lib/libdpt-cuda.so
check: cuda-double

GPU_TESTS := $(filter $(BUILD)/test/runtime/kernels_%,$(TEST_PROGRAMS))
gpu-check: all $(GPU_TESTS)

endif

# The other toolkit may lack cuDNN and NCCL, whose headers suit any.
cuda-compile:
	@test -x "$(WITH_NVCC)" || { echo "error: expected an nvcc in WITH_NVCC, found '$(WITH_NVCC)'" >&2; exit 1; }
	@$(MAKE) --no-print-directory cuda-objects BUILD=$(BUILD)/other-cuda NVCC="$(WITH_NVCC)" CUDA_ARCH=oldest \
		CUDA_LIBRARIES="$(CUDA_PREFIXES)"

gpu-check:
	@$(if $(NO_CUDA),echo "gpu-check: no CUDA back end: $(NO_CUDA)")
	@PYTHONPATH=tools/dev/bench:test/support:test/runtime$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -B tools/dev/gpu/check.py \
		$(BUILD) $(PARTS) --report $(BUILD)/gpu-check.md

bundle: all $(GPU_TESTS)
	@tools/dev/gpu/bundle $(BUILD) $(BUILD)/dpt-bundle
	@tar -C $(BUILD) -czf $(BUILD)/dpt-bundle.tar.gz dpt-bundle
	@du -m $(BUILD)/dpt-bundle.tar.gz | awk '{ print $$2 ": " $$1 " MiB" }'
