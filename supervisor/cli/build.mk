PROGRAMS += $(BUILD)/cubby
$(BUILD)/cubby: $(call objects,$(BASE) $(wildcard supervisor/cli/*.c supervisor/cli/*/*.c) \
	$(wildcard supervisor/sandbox/*.c) $(addprefix supervisor/,dialogue.c json.c trail.c) \
	common/text.c $(addprefix policy/,addresses.c names.c rules.c units.c verdict.c))
$(BUILD)/cubby: LIBS := -lnettle
$(BUILD)/cubby: LINKAGE := $(STATIC)

ALL_LIBS += -lnettle
