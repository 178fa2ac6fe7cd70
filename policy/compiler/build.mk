PROGRAMS += $(BUILD)/cubby-policy
ALL_LIBS += -lyaml -lseccomp -lnftnl -lmnl -lnettle -ljansson

$(BUILD)/cubby-policy: $(call objects,$(BASE) common/text.c \
	$(wildcard policy/*.c policy/compiler/*.c))
$(BUILD)/cubby-policy: LIBS := -lyaml -lseccomp -lnftnl -lmnl -lnettle -ljansson
# Dynamic, because users and groups come from NSS.
$(BUILD)/cubby-policy: LINKAGE := -pie
