# Compiles and links every program for arm64, where a warning is an error. The libraries are
# unpacked into a folder, so the host's dpkg needs no second architecture.
ARM64 := $(BUILD)/arm64
ARM64_ROOT := $(abspath $(ARM64)/sysroot)
ARM64_PACKAGES = $(filter %-dev,$(shell sed -n 's/^build://p' packaging/packages.txt))

# A link to an absolute path would lead to the host's files.
$(ARM64)/unpacked: packaging/packages.txt
	@rm -rf $(ARM64_ROOT) && mkdir -p $(@D)
	@mmdebstrap --quiet --variant=extract --architectures=arm64 --include='$(ARM64_PACKAGES)' \
		bookworm $(ARM64_ROOT) $(APT_SOURCES)
	@find $(ARM64_ROOT) -lname '/*' -printf '$(ARM64_ROOT)%l %p\n' | xargs -r -n 2 ln -sfn
	@touch $@

.PHONY: test-arm64
test-arm64: $(ARM64)/unpacked
	@$(MAKE) -s programs BUILD=$(ARM64) SYSROOT=$(ARM64_ROOT) CFLAGS='-O2 -Werror' \
		CC='aarch64-linux-gnu-gcc --sysroot=$(ARM64_ROOT)'
