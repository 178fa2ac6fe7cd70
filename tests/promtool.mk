# Taken out of Debian's package, since installing that would start a server.
test test-e2e test-v2: $(BUILD)/promtool

$(BUILD)/promtool:
	@mkdir -p $(@D)
	@set -e; if found=$$(command -v promtool); then cp "$$found" $@; exit; fi; \
	echo 'Fetching: promtool'; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; \
	chmod 755 "$$folder"; \
	fetch() (cd "$$folder" && { apt-get -qq download promtool || apt-get -qq download prometheus; }); \
	fetch 2>/dev/null || { apt-get -qq update && fetch; } || { \
		echo 'cubby: the tests need `promtool` on PATH, or copied to $@' >&2; exit 1; }; \
	dpkg-deb -x "$$folder"/*.deb "$$folder/files"; cp "$$folder/files/usr/bin/promtool" $@
