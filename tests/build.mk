# Unit tests: tests/unit/NAME.c is one cmocka program, run under ASan and UBSan.
# It links what it needs from an archive of all the code that has no main().
SOURCE_DIRS := common proto policy launcher supervisor
LIBRARY_SOURCES := $(filter-out %/main.c,$(shell find $(SOURCE_DIRS) -name '*.c' -o -name '*.proto'))
LIBRARY_LIBS = $(sort $(ALL_LIBS)) -lprotobuf-c
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/*.c))
ONLY ?= %

$(BUILD)/libcubby.a: $(call objects,$(LIBRARY_SOURCES))
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libcubby.a
	@mkdir -p $(@D)
	$(CC) $(LINK) -o $@ $^ -lcmocka $(LIBRARY_LIBS)

.PHONY: test-unit run-unit-tests
test-unit:
	@$(MAKE) -s BUILD=$(BUILD)/sanitized CFLAGS='$(SANITIZE)' run-unit-tests

run-unit-tests: $(filter $(BUILD)/unit/$(ONLY),$(UNIT_TESTS))
	@set -e; for test in $^; do $$test; done

# A real image for the tests, made here because they have no network.
DEBIAN_IMAGE := $(BUILD)/debian.tar
APT_SOURCES := $(firstword $(wildcard /etc/apt/sources.list.d/debian.sources) /etc/apt/sources.list)
UNWANTED := $(foreach folder,doc man locale,--dpkgopt='path-exclude=/usr/share/$(folder)/*')

$(DEBIAN_IMAGE):
	@mkdir -p $(@D)
	@echo 'Making a Debian image for the tests, once.'
	@mmdebstrap --quiet --variant=apt --format=tar $(UNWANTED) bookworm $@.new $(APT_SOURCES)
	@mv $@.new $@

# The real programs, installed on a private host. PYTEST passes arguments on, such as -k NAME.
# The tests mostly wait, so without it RIGS hosts take the files from one queue.
RIGS ?= 4
PYTHON := /usr/bin/python3 -B
RUN_PYTEST := $(PYTHON) -m pytest -p no:cacheprovider -q -rfEs
IN_ONE_RIG = BUILD=$(BUILD) tests/rigs/private-host $(RUN_PYTEST)
IN_MANY_RIGS = BUILD=$(BUILD) $(RUN_PYTEST) --dist loadfile --max-worker-restart 0 \
	--tx '$(RIGS)*popen//python=tests/rigs/private-host $(PYTHON)'

.PHONY: test-e2e
test-e2e: all $(DEBIAN_IMAGE)
ifdef PYTEST
	@$(IN_ONE_RIG) -m 'not guest' $(PYTEST)
else
	@$(IN_ONE_RIG) -m 'not guest and alone' tests/e2e
	@$(IN_MANY_RIGS) -m 'not guest and not alone' tests/e2e
endif

# The same tests on Linux 6.1, with cgroup v2 and systemd, in an emulated guest.
.PHONY: test-v2
test-v2:
	@packaging/install-packages build test guest
	@$(MAKE) -s -j$$(nproc) all $(DEBIAN_IMAGE)
	@BUILD=$(BUILD) tests/rigs/guest $(or $(PYTEST),tests/e2e)

CHECKED_DIRS := $(SOURCE_DIRS) tests fuzz
C_FILES = $(shell find $(CHECKED_DIRS) -name '*.[ch]')
SCRIPTS = $(shell grep -rlE '^\#(!/bin/(ba)?sh| shellcheck shell=sh)' .ci docs packaging tests)
TIDIED = $(patsubst %,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))
COMPILER_LOGS = $(addsuffix .log,$(call objects,$(filter %.c,$(C_FILES)) $(wildcard proto/*.proto)))

# Huge pages save the analyser a quarter of its time.
$(BUILD)/tidy/%.ok: % .clang-tidy $(filter %.h,$(C_FILES)) $(GENERATED)
	@mkdir -p $(@D)
	@GLIBC_TUNABLES=glibc.malloc.hugetlb=1 clang-tidy --quiet $< -- $(PREPROCESS) \
		>$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

.PHONY: lint
lint: all $(TIDIED)
	clang-format --dry-run --Werror $(C_FILES)
	flake8 docs tests
	shellcheck $(SCRIPTS) packaging/completions/cubby.bash
	@! grep -hs . $(COMPILER_LOGS) | grep . || { echo 'The compiler warned.' >&2; exit 1; }

.PHONY: test
test:
	@packaging/install-packages build test host deb
	@$(MAKE) -s -j$$(nproc) all lint $(DEBIAN_IMAGE)
	@$(MAKE) -s -j$$(nproc) test-unit
	@$(MAKE) -s -j$$(nproc) test-fuzz
	@$(MAKE) -s -j$$(nproc) test-deb test-arm64
	@$(MAKE) -s test-e2e

OWN_CGROUPS = $(if $(wildcard /sys/fs/cgroup/cgroup.controllers),,unshare --cgroup)

# BENCH chooses parts, such as BENCH=start.
.PHONY: bench
bench:
	@packaging/install-packages build bench
	@$(MAKE) -s -j$$(nproc) all
	@BUILD=$(BUILD) tests/rigs/private-host $(OWN_CGROUPS) \
		/usr/bin/python3 -B tests/bench/main.py $(BENCH)
