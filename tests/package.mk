# The Debian package: lintian and dpkg on a private host, and its whole life in a guest.
.PHONY: test-deb test-package
test-deb: all deb
	@lintian --fail-on error,warning,info --display-info --allow-root $(DEB)
	@MAKEFLAGS= BUILD=$(BUILD) tests/rigs/private-host tests/package/files $(DEB)

# CGROUPS=v1 boots the guest with that version.
NEWER := $(VERSION)+next
test-package: $(BUILD)/minio
	@packaging/install-packages guest
	@$(MAKE) -s deb VERSION=$(NEWER)
	@mv $(subst _$(VERSION)_,_$(NEWER)_,$(DEB)) $(BUILD)/deb/newer.deb
	@$(MAKE) -s deb
	@BUILD=$(BUILD) tests/rigs/bare-guest $(DEB) $(BUILD)/deb/newer.deb
