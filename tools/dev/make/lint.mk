# Each file has its own clang-tidy stamp, so that a second `make lint` checks only what changed.
tracked = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1) 2>/dev/null))
FORMATTED := $(call tracked,'*.c' '*.cc' '*.cu' '*.h')
TIDIED := $(filter-out $(NOT_BUILT),$(filter %.c %.cc,$(FORMATTED)))
TYPED := $(filter-out test/%,$(call tracked,'*.py'))
RUFF ?= ruff
# The analyser would spend seconds on each long function, and finds little past its first paths.
ANALYSER := -Xclang -analyzer-config -Xclang max-nodes=12000

lint: $(TIDIED:%=$(BUILD)/tidy/%.ok)
	@clang-format --dry-run -Werror $(FORMATTED)
	$(RUFF) check -q .
	$(RUFF) format -q --check .
	$(if $(TYPED),mypy --cache-dir $(BUILD)/mypy $(TYPED))

format:
	@clang-format -i $(FORMATTED)
	$(RUFF) format -q .

$(BUILD)/tidy/%.ok: % .clang-tidy | $(GENERATED)
	@mkdir -p $(@D)
	@echo TIDY $<
	@clang-tidy --quiet $< -- $(if $(filter %.cc,$<),-std=c++17,-std=c11) $(INCLUDES) $(ANALYSER) $(TIDY_FLAGS) 2>$@.log || \
		{ cat $@.log; exit 1; }
	@touch $@
