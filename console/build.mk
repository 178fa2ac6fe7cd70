# The web console: static files that the gateway serves. Node is needed only to build them.
CONSOLE := $(BUILD)/console
CONSOLE_TOOLS := console/node_modules/.bin
CONSOLE_PACKAGES := console/node_modules/.package-lock.json
CONSOLE_LIBRARIES := preact uplot @xterm/xterm @xterm/addon-fit
CONSOLE_FILES := $(addprefix $(CONSOLE)/,index.html icon.svg console.js console.css licenses.txt)

all: $(CONSOLE_FILES)

$(CONSOLE_PACKAGES): console/package.json console/package-lock.json
	$(call show,NPM)cd console && \
		npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null
	@touch $@

$(CONSOLE)/console.js $(CONSOLE)/console.css &: $(shell find console/src -type f) $(CONSOLE_PACKAGES)
	$(call show,PACK)$(CONSOLE_TOOLS)/esbuild console/src/main.tsx --bundle --minify --format=esm \
		--target=es2022 --log-level=warning --outfile=$(CONSOLE)/console.js

$(CONSOLE)/index.html $(CONSOLE)/icon.svg: $(CONSOLE)/%: console/%
	@install -D -m 644 $< $@

$(CONSOLE)/licenses.txt: $(CONSOLE_PACKAGES)
	@mkdir -p $(@D)
	@cd console/node_modules && tail -n +1 $(addsuffix /LICENSE,$(CONSOLE_LIBRARIES)) >$(abspath $@)

.PHONY: lint-console
lint: lint-console
lint-console: $(CONSOLE_PACKAGES)
	@$(CONSOLE_TOOLS)/tsc -p console
	@$(CONSOLE_TOOLS)/prettier --log-level warn --check console/src console/index.html
