PROGRAMS += $(BUILD)/cubby-restore

$(BUILD)/cubby-restore: LIBS := $(BACKUP_LIBS)
$(BUILD)/cubby-restore: LINKAGE := -pie
$(BUILD)/cubby-restore: $(call objects,$(BACKUP_BASE) $(wildcard supervisor/restore/*.c) \
	policy/compiler/pack.c policy/compiler/source.c policy/file.c policy/units.c \
	supervisor/files/descent.c supervisor/files/entry.c)
