GATEWAY_LIBS := -lmicrohttpd -lgnutls -ljansson -lhttp_parser -lnettle -lseccomp -lz
PROGRAMS += $(BUILD)/cubby-gateway
ALL_LIBS += $(GATEWAY_LIBS)

$(BUILD)/cubby-gateway: LIBS := $(GATEWAY_LIBS)
$(BUILD)/cubby-gateway: LINKAGE := -pie
$(BUILD)/cubby-gateway: $(call objects,$(BASE) common/text.c \
	$(filter-out %/mcp/main.c,$(wildcard supervisor/gateway/*.c supervisor/gateway/*/*.c)) \
	$(addprefix supervisor/,allowlist.c authority.c cli/values.c dialogue.c json.c) \
	$(addprefix policy/,addresses.c names.c rules.c snapshot_name.c units.c))

include $(wildcard supervisor/gateway/*/build.mk)
