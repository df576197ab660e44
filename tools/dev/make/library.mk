# libdpt, which exports what dpt.h declares and no more, and the Python module, which PYTHONPATH=build/python finds.
SONAME := libdpt.so.0
LIBRARY := $(BUILD)/lib/$(SONAME)
PYTHON_FILES := $(wildcard tools/python/dpt/*.py) tools/python/dpt/py.typed
all: $(BUILD)/lib/libdpt.so $(PYTHON_FILES:tools/%=$(BUILD)/%) $(BUILD)/python/dpt/library

$(BUILD)/gen/libdpt.map: runtime/library/dpt.h
	@mkdir -p $(@D)
	@{ echo '{ global:'; sed -n '/^typedef/!s/^[a-z].*[ *]\(dpt_[a-z_]*\)(.*/\1;/p' $<; echo 'local: *; };'; } >$@

# OpenMP's threads outlive a runner, so the code that they wait in is never unloaded.
$(LIBRARY): $(call objects,runtime/library) $(call layers,runtime) $(BUILD)/gen/libdpt.map
	@echo LINK $@
	@$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,$(filter %.map,$^),-z,nodelete,--no-undefined -o $@ \
		$(filter-out %.map,$^) $(RUNTIME_LIBS) $(BASE_LIBS) $(LDLIBS)

$(BUILD)/lib/libdpt.so: $(LIBRARY)
	@ln -sf $(SONAME) $@

$(BUILD)/python/%: tools/python/%
	@install -D -m 644 $< $@

# $(call link_python,PACKAGE,LIBDIR,BINDIR)
link_python = mkdir -p "$(1)" && ln -sfr "$(2)/$(SONAME)" "$(1)/library" && ln -sfr "$(3)/dpt-compile" "$(1)/dpt-compile"
$(BUILD)/python/dpt/library: | $(LIBRARY)
	@$(call link_python,$(@D),$(BUILD)/lib,$(BUILD)/bin)

# Test programs that use the library as its users do.
check: $(patsubst %.c,$(BUILD)/%,$(wildcard test/library/*.c))
$(BUILD)/test/library/%: $(BUILD)/obj/test/library/%.o $(call layers,testing) $(LIBRARY)
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ -Wl,-rpath,$(abspath $(BUILD))/lib $(BASE_LIBS) $(LDLIBS)
TIDY_FLAGS += -Iruntime/library # where the C example finds <dpt.h>
