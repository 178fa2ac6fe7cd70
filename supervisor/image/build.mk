IMAGE_LIBS := -larchive -lisal -lseccomp -lcap-ng -lgcrypt -ljansson -lnettle
IMAGE_BORROWS := charset children content decoder descent digest entry filler input job reader \
	relay tree zipname
PROGRAMS += $(BUILD)/cubby-image
ALL_LIBS += $(IMAGE_LIBS)

$(BUILD)/cubby-image: LIBS := $(IMAGE_LIBS)
$(BUILD)/cubby-image: LINKAGE := -pie
$(BUILD)/cubby-image: $(call objects,$(BASE) $(wildcard supervisor/image/*.c) \
	$(IMAGE_BORROWS:%=supervisor/files/%.c) common/caps.c common/process.c common/text.c \
	supervisor/allowlist.c supervisor/json.c supervisor/cli/progress.c supervisor/cli/table.c \
	policy/compiler/arena.c policy/compiler/holdings.c policy/file.c policy/file_rules.c \
	policy/globs.c policy/rules.c policy/stored.c policy/units.c)
