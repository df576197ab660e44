#   make operators   write docs/operators.md again, after a change to the table of ops or of Caffe layers
$(BUILD)/tools/operators: $(BUILD)/obj/tools/dev/pages/operators.o $(call layers,compiler)
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(BASE_LIBS) $(LDLIBS)

.PHONY: operators
operators: $(BUILD)/tools/operators
	$< >docs/operators.md

check: $(BUILD)/tools/operators
