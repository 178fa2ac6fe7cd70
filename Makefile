VERSION := 0.6.0
PREFIX ?= /usr/local
BUILD ?= build

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules --no-print-directory

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-missing-field-initializers
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
	-fstack-clash-protection -fPIE
PREPROCESS = -std=gnu11 -D_GNU_SOURCE -I. -isystem $(BUILD)/gen \
	-isystem $(SYSROOT)/usr/include/libnl3 $(CPPFLAGS)
COMPILE = $(PREPROCESS) $(WARNINGS) $(HARDENING) -ffunction-sections -fdata-sections $(CFLAGS)
LINK = $(CFLAGS) -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections,--as-needed $(LDFLAGS)
# For the programs on the path of every start, where dynamic linking would cost a fifth of the time.
# Parts of libcap-ng and libnl that nothing calls refer to NSS, which loads code; those now abort.
NO_NSS := getaddrinfo getprotobyname getprotobynumber getpwuid initgroups
ALWAYS_STATIC := -static-pie $(foreach name,$(NO_NSS),-Wl,--wrap=$(name),--defsym=__wrap_$(name)=abort)
STATIC ?= $(ALWAYS_STATIC)

# One short line for each step, unless V=1 asks for whole commands or -s for none.
show = $(if $(V)$(findstring s,$(firstword -$(MAKEFLAGS))),,@printf '  %-5s %s\n' $(1) $@; )

# The objects for a list of .c and .proto files.
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1:.proto=.pb-c.c))
PROTO_HEADERS := $(patsubst %.proto,$(BUILD)/gen/%.pb-c.h,$(wildcard proto/*.proto))
GENERATED := $(PROTO_HEADERS) $(BUILD)/gen/config.h
# The linker drops the messages that a program does not use.
BASE := common/error.c common/fs.c common/hex.c proto/frame.c $(wildcard proto/*.proto)

# Each part adds its programs to PROGRAMS, and lists what they are linked from.
PROGRAMS :=
include $(wildcard launcher/build.mk policy/compiler/build.mk supervisor/*/build.mk)

.PHONY: all programs clean FORCE
all programs: $(PROGRAMS)

$(PROGRAMS):
	$(call show,LINK)$(CC) $(LINK) $(LINKAGE) -o $@ $^ $(LIBS) -lprotobuf-c

# What the compiler says is kept beside the object, so that `make lint` needs no build of its own.
compile = $(call show,CC)$(CC) $(COMPILE) -MD -MP -c -o $@ $< 2>$@.log; \
	status=$$?; cat $@.log >&2; exit $$status

$(BUILD)/obj/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(compile)

$(BUILD)/obj/%.o: $(BUILD)/gen/%.c | $(GENERATED)
	@mkdir -p $(@D)
	$(compile)

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: %.proto
	@mkdir -p $(BUILD)/gen
	$(call show,PROTO)protoc-c --c_out=$(BUILD)/gen $<

# Rewritten only when it would differ, so that a new PREFIX rebuilds what depends on it.
$(BUILD)/gen/config.h: FORCE
	@mkdir -p $(@D)
	@text=$$(printf '#define CUBBY_VERSION "%s"\n#define LIBEXEC_DIR "%s"\n#define SHARE_DIR "%s"' \
		'$(VERSION)' '$(PREFIX)/libexec/cubby' '$(PREFIX)/share/cubby'); \
		[ "$$text" = "$$(cat $@ 2>/dev/null)" ] || echo "$$text" >$@

clean:
	rm -rf $(BUILD)

include $(wildcard console/build.mk docs/build.mk packaging/*.mk tests/*.mk fuzz/build.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
