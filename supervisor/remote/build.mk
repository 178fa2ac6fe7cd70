include supervisor/remote/reach.mk
PROGRAMS += $(BUILD)/cubby-fetch
ALL_LIBS += $(REACH_LIBS)

$(BUILD)/cubby-fetch: LIBS := $(REACH_LIBS)
$(BUILD)/cubby-fetch: LINKAGE := -pie
$(BUILD)/cubby-fetch: $(call objects,$(BASE) $(REACH_SOURCES) policy/units.c \
	supervisor/remote/fetch.c supervisor/remote/main.c)
