PROGRAMS += $(BUILD)/cubby
$(BUILD)/cubby: $(call objects,$(BASE) $(wildcard supervisor/cli/*.c supervisor/cli/*/*.c) \
	$(wildcard supervisor/sandbox/*.c) $(addprefix supervisor/,bridge.c dialogue.c json.c trail.c) \
	supervisor/authority.c supervisor/gateway/backend.c \
	common/text.c $(addprefix policy/,addresses.c file_rules.c globs.c names.c rules.c shell.c \
		snapshot_name.c tool_rules.c units.c verdict.c))
$(BUILD)/cubby: LIBS := -lnettle
$(BUILD)/cubby: LINKAGE := $(STATIC)

ALL_LIBS += -lnettle
