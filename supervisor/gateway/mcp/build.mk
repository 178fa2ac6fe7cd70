PROGRAMS += $(BUILD)/cubby-mcp

$(BUILD)/cubby-mcp: LIBS := -ljansson -lnettle
$(BUILD)/cubby-mcp: LINKAGE := -pie
$(BUILD)/cubby-mcp: $(call objects,$(BASE) common/text.c policy/units.c \
	$(filter-out %/http.c,$(wildcard supervisor/gateway/mcp/*.c)) \
	$(addprefix supervisor/gateway/,backend.c decode.c output.c schema.c) \
	$(addprefix supervisor/,cli/arguments.c cli/values.c dialogue.c json.c))
