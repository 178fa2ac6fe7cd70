BACKUP_LIBS := -larchive -lzstd -lsqlite3
# What cubby-restore shares.
BACKUP_BASE := $(BASE) common/text.c policy/compiler/arena.c policy/compiler/holdings.c \
	supervisor/backup/database.c supervisor/backup/steps.c
PROGRAMS += $(BUILD)/cubby-backup
ALL_LIBS += $(BACKUP_LIBS)

$(BUILD)/cubby-backup: LIBS := $(BACKUP_LIBS)
$(BUILD)/cubby-backup: LINKAGE := -pie
$(BUILD)/cubby-backup: $(call objects,$(BACKUP_BASE) $(wildcard supervisor/backup/*.c) \
	policy/stored.c supervisor/dialogue.c supervisor/sandbox/destination_draft.c)
