# The Debian package. It is built in a copy of the source, whose objects are kept for the next time.
DEB_TREE := $(BUILD)/deb/source
DEB = $(BUILD)/cubby_$(VERSION)_$(shell dpkg --print-architecture).deb
# The project has no address. Whoever hands the package to others gives their own.
MAINTAINER ?= Cubby maintainers <cubby@maintainers.invalid>
DEB_DATE = $(shell date -Ru -d @$${SOURCE_DATE_EPOCH:-$$(git log -1 --format=%ct 2>/dev/null || date +%s)})
DEB_BUILD_DEPENDS = $(shell sed -n 's/^build://p' packaging/packages.txt | xargs | sed 's/ /, /g')

.PHONY: deb
deb: export DEB_MAINTAINER = $(MAINTAINER)
deb:
	@packaging/install-packages build deb
	@mkdir -p $(DEB_TREE)
	@find $(DEB_TREE) -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
	@cp -R --preserve=mode,timestamps $(filter-out build $(BUILD),$(wildcard *)) packaging/debian $(DEB_TREE)
	@printf 'cubby (%s) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- %s  %s\n' \
		'$(VERSION)' "$$DEB_MAINTAINER" '$(DEB_DATE)' >$(DEB_TREE)/debian/changelog
	@perl -pi -e 's/\@MAINTAINER\@/$$ENV{DEB_MAINTAINER}/; s/\@BUILD_DEPENDS\@/$(DEB_BUILD_DEPENDS)/' \
		$(DEB_TREE)/debian/control
	@echo 'Building the package; the log is $(BUILD)/deb/log.'
	@cd $(DEB_TREE) && umask 022 && env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u DESTDIR \
		dpkg-buildpackage --build=binary --no-sign --no-pre-clean >../log 2>&1 || \
		{ tail -n 30 ../log >&2; exit 1; }
	@mv $(BUILD)/deb/$(notdir $(DEB)) $(DEB)
	@echo 'Made $(DEB). To install it: sudo apt install $(abspath $(DEB))'
