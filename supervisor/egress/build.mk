EGRESS_LIBS := -lcares -lseccomp -lcap-ng
PROGRAMS += $(BUILD)/cubby-egress
ALL_LIBS += $(EGRESS_LIBS)

$(BUILD)/cubby-egress: LIBS := $(EGRESS_LIBS)
$(BUILD)/cubby-egress: LINKAGE := -pie
$(BUILD)/cubby-egress: $(call objects,$(BASE) $(wildcard supervisor/egress/*.c) common/caps.c \
	supervisor/allowlist.c $(addprefix policy/,addresses.c names.c verdict.c))
