# Each test/fuzz/NAME.c is a libFuzzer target, built by clang with ASan and UBSan.
#   make fuzz                                      each in turn, for FUZZ_SECONDS
#   make fuzz FUZZ_TARGETS=plan FUZZ_SECONDS=600   one
# A corpus grows in build/fuzz/corpus/NAME, and a finding is left in build/fuzz; give it to the target to see it again.
FUZZ_SOURCES := $(wildcard test/fuzz/*.c)
FUZZ_TARGETS ?= $(basename $(notdir $(FUZZ_SOURCES)))
FUZZ_SECONDS ?= 60
FUZZ := $(abspath $(BUILD)/fuzz)

.PHONY: fuzz
fuzz: all
	@MAKEFLAGS= $(MAKE) --no-print-directory BUILD=$(BUILD)/fuzz SANITIZE=1 CC=clang CXX=clang++ \
		CFLAGS='-O1 -g -fsanitize=fuzzer-no-link -Wno-pass-failed' $(FUZZ_TARGETS:%=$(BUILD)/fuzz/bin/fuzz-%)
	@PATH="$(abspath $(BUILD))/bin:$$PATH" PYTHONPATH=test/support $(PYTHON) -B test/fuzz/support/seeds.py $(FUZZ)/seeds
	@cd $(FUZZ)/seeds && for name in $(FUZZ_TARGETS); do \
		mkdir -p ../corpus/$$name && \
		../bin/fuzz-$$name -max_total_time=$(FUZZ_SECONDS) -timeout=20 -max_len=32768 -len_control=0 -close_fd_mask=3 \
			-artifact_prefix=$(FUZZ)/$$name- ../corpus/$$name $$name >../$$name.log 2>&1 || \
			{ tail -n 100 ../$$name.log; exit 1; }; \
		echo "$$name: $$(tail -n 1 ../$$name.log)"; \
	done

$(BUILD)/bin/fuzz-%: $(BUILD)/obj/test/fuzz/%.o $(call objects,test/fuzz/support) \
		$(BUILD)/obj/tools/compile/flags.o $(call layers,report compiler)
	@mkdir -p $(@D)
	@$(LINK) -fsanitize=fuzzer -o $@ $^ $(BASE_LIBS) $(LDLIBS)

# The tests compile the targets, so that they keep up with the code.
check: $(call objects,test/fuzz test/fuzz/support)
