# fuzz/NAME.c is one libFuzzer harness, with its seeds in fuzz/seeds/NAME/.
FUZZERS := $(patsubst fuzz/%.c,$(BUILD)/fuzzers/%,$(wildcard fuzz/*.c))
FUZZ_SECONDS ?= 60
FUZZ_MAKE = $(MAKE) -s BUILD=$(BUILD)/fuzz CC=clang CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link'

$(BUILD)/fuzzers/%: $(BUILD)/obj/fuzz/%.o $(BUILD)/libcubby.a
	@mkdir -p $(@D)
	$(CC) $(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBRARY_LIBS)

.PHONY: fuzz test-fuzz run-fuzzers
fuzz:
	+@$(FUZZ_MAKE) run-fuzzers FUZZ_FLAGS='-max_total_time=$(FUZZ_SECONDS)' FUZZ_CORPUS=corpus

# The seeds, and a short search from them that is the same each time.
test-fuzz:
	@rm -rf $(BUILD)/fuzz/replay
	+@$(FUZZ_MAKE) run-fuzzers FUZZ_FLAGS='-seed=1 -runs=2000' FUZZ_CORPUS=replay

run-fuzzers: $(filter $(BUILD)/fuzzers/$(ONLY),$(FUZZERS))
	@set -e; for fuzzer in $^; do \
		name=$${fuzzer##*/}; corpus=$(BUILD)/$(FUZZ_CORPUS)/$$name; mkdir -p $$corpus; \
		$$fuzzer $(FUZZ_FLAGS) -artifact_prefix=$$corpus- $$corpus fuzz/seeds/$$name \
			>$$corpus.log 2>&1 || { tail -n 60 $$corpus.log; exit 1; }; \
		echo "fuzz $$name: $$(tail -n 1 $$corpus.log)"; \
	done
