# Lifecycles by the thousand, beside misbehaving neighbours. It is too long for `make test`.
LIFECYCLES ?= 100000
CLIENTS ?= 6
SEED ?= 1

.PHONY: soak
soak:
	@packaging/install-packages build test
	@$(MAKE) -s -j$$(nproc) all
	@BUILD=$(BUILD) PYTHONPATH=tests/e2e tests/rigs/private-host $(PYTHON) tests/soak/main.py \
		--lifecycles $(LIFECYCLES) --clients $(CLIENTS) --seed $(SEED)
