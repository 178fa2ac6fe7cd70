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

# The real programs, installed on a private host. PYTEST passes arguments on, such as -k NAME.
.PHONY: test-e2e
test-e2e: all
	@BUILD=$(BUILD) tests/rigs/private-host /usr/bin/python3 -B -m pytest -p no:cacheprovider \
		-q -rs -m 'not guest' $(or $(PYTEST),tests/e2e)
