# The npm packages of the tests, and a Node that is new enough for them. The rigs have no network.
# A script finds the packages if it is in $(NODE_DIR), or in a folder that links to node_modules.
NODE_DIR := $(BUILD)/node

test test-e2e test-v2 bench: $(NODE_DIR)/installed

$(NODE_DIR)/node:
	@mkdir -p $(@D)
	@set -e; if node -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null; then \
		ln -sf "$$(node -p process.execPath)" $@; \
	elif command -v micromamba >/dev/null; then \
		echo 'Installing: nodejs'; rm -rf $@.env; \
		micromamba create -q -y -p $(abspath $@.env) -c conda-forge nodejs=22 >/dev/null; \
		ln -sf node.env/bin/node $@; \
	else \
		echo 'cubby: the tests need Node 22 or newer; put it on PATH, or `micromamba`, with' \
			'which it is installed from conda-forge' >&2; exit 1; \
	fi

$(NODE_DIR)/installed: tests/node/package.json tests/node/package-lock.json | $(NODE_DIR)/node
	@echo 'Installing: the npm packages of the tests'
	@cp $^ $(@D)
	@cd $(@D) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >/dev/null
	@touch $@

.PHONY: lint-node
lint: lint-node
lint-node: | $(NODE_DIR)/node
	@set -e; for script in $$(find docs tests -name '*.mjs'); do $(NODE_DIR)/node --check $$script; done
