DAEMON_LIBS := -levent_core -lsqlite3 -lnettle
PROGRAMS += $(BUILD)/cubbyd
ALL_LIBS += $(DAEMON_LIBS)

$(BUILD)/cubbyd: LIBS := $(DAEMON_LIBS)
$(BUILD)/cubbyd: LINKAGE := -pie
$(BUILD)/cubbyd: $(call objects,$(BASE) $(wildcard supervisor/daemon/*.c policy/*.c) common/text.c \
	common/process.c supervisor/authority.c supervisor/json.c supervisor/trail.c \
	$(addprefix supervisor/sandbox/,download.c exec.c sandbox.c stored.c url.c \
		variables.c))
