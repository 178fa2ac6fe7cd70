FILES_LIBS := -larchive -lisal -lzstd -lseccomp -lcap-ng -lgcrypt
PROGRAMS += $(BUILD)/cubby-files
ALL_LIBS += $(FILES_LIBS)

$(BUILD)/cubby-files: LIBS := $(FILES_LIBS)
$(BUILD)/cubby-files: LINKAGE := -pie
$(BUILD)/cubby-files: $(call objects,$(BASE) $(wildcard supervisor/files/*.c) common/caps.c \
	common/text.c supervisor/allowlist.c policy/file_rules.c policy/globs.c policy/rules.c \
	policy/shell.c policy/tool_rules.c policy/units.c)

# It borrows job.c, which needs these.
$(BUILD)/cubby-image: $(call objects,supervisor/files/hearing.c policy/shell.c policy/tool_rules.c)
