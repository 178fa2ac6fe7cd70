# The manual pages. docs/man/page.awk says how they are put together.
MAN := $(BUILD)/man
MAN_PAGES := $(patsubst docs/man/%.md,$(MAN)/%,$(wildcard docs/man/*.md))
CC_FOR_BUILD ?= cc
HAVE_OWN_HELP := $(shell grep -l '^static const char help\[\] =' policy/*/main.c supervisor/*/main.c)

all: $(MAN_PAGES)

# A statement that prints each program's help, with its macros expanded.
$(MAN)/programs.inc: $(HAVE_OWN_HELP) common/paths.h $(GENERATED)
	@mkdir -p $(@D)
	@$(CC) $(PREPROCESS) -E -P $(HAVE_OWN_HELP) >$@.all
	@sed -n -e '/^static const char help\[\] =/{:more; /; *$$/!{N; bmore}' \
		-e 's/.*/{ & fputs(help, stdout); }/p}' $@.all >$@

# Only the tables are wanted, so the functions that they name are left out.
$(MAN)/help.txt: docs/man/help.c supervisor/cli/commands.c supervisor/cli/arguments.c \
		supervisor/cli/cli.h supervisor/gateway/mcp/usage.h $(MAN)/programs.inc
	$(call show,HELP)$(CC_FOR_BUILD) $(PREPROCESS) -I$(MAN) -static \
		-Wl,--unresolved-symbols=ignore-all -o $(MAN)/help $(filter %.c,$^)
	@$(MAN)/help >$@

$(MAN_PAGES): $(MAN)/%: docs/man/%.md $(wildcard docs/man/*.awk docs/*.md) $(MAN)/help.txt
	$(call show,MAN)LC_ALL=C awk -v page=$* -v version=$(VERSION) -v prefix=$(PREFIX) \
		-v date=$$(date -u -d @$${SOURCE_DATE_EPOCH:-$$(date +%s)} +%F) -v help=$(MAN)/help.txt \
		$(addprefix -f ,$(filter %.awk,$^)) $< >$@
