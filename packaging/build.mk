# Installing, removing, and the packages that a fresh machine lacks.
BIN := $(DESTDIR)$(PREFIX)/bin
LIBEXEC := $(DESTDIR)$(PREFIX)/libexec/cubby
SHARE := $(DESTDIR)$(PREFIX)/share/cubby
# systemd and udev read these two prefixes alone, so any other falls back to /etc.
SYSTEM := $(DESTDIR)$(if $(filter /usr /usr/local,$(PREFIX)),$(PREFIX)/lib,/etc)
UNITS := $(SYSTEM)/systemd/system
UDEV_RULE := $(SYSTEM)/udev/rules.d/59-cubby.rules
DOC := $(DESTDIR)$(PREFIX)/share/doc/cubby
man_path = $(DESTDIR)$(PREFIX)/share/man/man$(subst .,,$(suffix $(1)))/$(notdir $(1))
BASH_COMPLETIONS := $(addprefix $(DESTDIR)$(PREFIX)/share/bash-completion/completions/,cubby cubbyd)
# Debian's zsh has a folder of its own for packages.
ZSH_FOLDER ?= $(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)
ZSH_COMPLETION := $(DESTDIR)$(PREFIX)/share/zsh/$(ZSH_FOLDER)/_cubby

PUBLIC_PROTOS := $(patsubst %,proto/%.proto,access api approval audit channel command error host network \
	policy stored)

.PHONY: deps install uninstall demo
deps:
	@packaging/install-packages build

# The launcher arrives without its setuid bit: `setup` adds that, once the group exists.
# Init is unreadable, so that its files in /proc belong to the host's root and not the sandbox's.
install: all
	install -D -m 755 -t $(BIN) $(BUILD)/cubby $(BUILD)/cubbyd
	install -D -m 755 -t $(LIBEXEC) $(filter-out %/cubby %/cubbyd %/cubby-launcher,$(PROGRAMS)) packaging/setup
	install -m 750 -t $(LIBEXEC) $(BUILD)/cubby-launcher
	chmod 711 $(LIBEXEC)/cubby-init
	install -D -m 644 -t $(SHARE) policy/default.yaml
	install -D -m 644 -t $(SHARE)/console $(CONSOLE_FILES)
	install -D -m 644 -t $(SHARE)/proto $(PUBLIC_PROTOS)
	install -D -m 644 -t $(SHARE)/prometheus packaging/prometheus/*.yml
	install -D -m 644 -t $(UNITS) packaging/cubby-sandboxes.service
	sed 's|@PREFIX@|$(PREFIX)|' packaging/cubbyd.service | install -m 644 /dev/stdin $(UNITS)/cubbyd.service
	install -D -m 644 packaging/59-cubby.rules $(UDEV_RULE)
	install -D -m 644 -t $(DOC) docs/*.md
	$(foreach page,$(MAN_PAGES),install -D -m 644 $(page) $(call man_path,$(page)) &&) true
	install -m 755 -t $(LIBEXEC) packaging/completions/complete
	$(foreach path,$(BASH_COMPLETIONS),install -D -m 644 packaging/completions/cubby.bash $(path) &&) true
	install -D -m 644 packaging/completions/_cubby $(ZSH_COMPLETION)
	$(if $(DESTDIR),@echo 'Staged. On the host itself run $(PREFIX)/libexec/cubby/setup as root.',$(LIBEXEC)/setup)

uninstall:
	$(if $(DESTDIR),,[ ! -x $(LIBEXEC)/setup ] || $(LIBEXEC)/setup --undo)
	rm -rf $(BIN)/cubby $(BIN)/cubbyd $(LIBEXEC) $(SHARE) $(UDEV_RULE)
	rm -f $(UNITS)/cubbyd.service $(UNITS)/cubby-sandboxes.service
	rm -rf $(DOC) $(foreach page,$(MAN_PAGES),$(call man_path,$(page))) $(BASH_COMPLETIONS) $(ZSH_COMPLETION)
	@echo 'Left in place: /etc/cubby, /var/lib/cubby, and the user and group cubby.'

demo: deps
	@$(MAKE) -s -j$$(nproc) install
	@docs/demo/run $(PREFIX)/bin/cubby
