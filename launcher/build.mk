# The launcher links this list and nothing else: no YAML, no archives, no other program's code.
PROGRAMS += $(BUILD)/cubby-launcher $(BUILD)/cubby-init
$(BUILD)/cubby-launcher: $(call objects,$(BASE) $(wildcard launcher/*.c) common/caps.c \
	common/process.c policy/file.c policy/grants.c policy/rules.c policy/stored.c)
$(BUILD)/cubby-launcher: LIBS := -lcap-ng -lnl-3
$(BUILD)/cubby-launcher: LINKAGE := $(STATIC)

# Always static: a sandbox's root need not hold a C library that suits it.
$(BUILD)/cubby-init: $(call objects,$(BASE) $(wildcard launcher/init/*.c) common/caps.c \
	common/process.c common/text.c)
$(BUILD)/cubby-init: LIBS := -lcap-ng
$(BUILD)/cubby-init: LINKAGE := $(ALWAYS_STATIC)

ALL_LIBS += -lcap-ng -lnl-3
