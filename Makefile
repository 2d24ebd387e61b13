# Each target is one plain pulumi command. `inferstack pulumi` first installs what the stack needs.
STACK ?= dev
PYTHON ?= python3
export STACK

BIN := .venv/bin
VENV := .venv/.installed
# An environment works only where it was made.
MOVED := $(shell made=$$(sed -n 's|^command = .* -m venv /|/|p' .venv/pyvenv.cfg 2>/dev/null); test -d "$${made:-.}" || echo moved)
PULUMI = $(BIN)/inferstack pulumi "$$STACK"

.PHONY: help up preview down outputs api-key review install moved

help:
	@echo 'make up | preview | down | outputs | api-key | review   [STACK=dev] [PULUMI_FLAGS=...]'

up: $(VENV)
	@$(PULUMI) up --yes --policy-pack policies $(PULUMI_FLAGS)

preview: $(VENV)
	@$(PULUMI) preview --policy-pack policies $(PULUMI_FLAGS)

down: $(VENV)
	@$(PULUMI) destroy --yes $(PULUMI_FLAGS)

outputs: $(VENV)
	@$(PULUMI) stack output --json --show-secrets

api-key: $(VENV)
	@$(PULUMI) stack output --show-secrets apiKey

review: $(VENV)
	@$(BIN)/inferstack setup --for preview -- "$$STACK" >/dev/null && $(BIN)/inferstack review --stack "$$STACK"

install: $(VENV)

# uv is many times faster, and pip knows the user's own index settings. All of it prints to stderr.
$(VENV): requirements.txt $(MOVED)
	@exec >&2; echo 'inferstack: installing Python packages into .venv, once. That takes about a minute.'; \
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=...")' && \
	{ test -x $(BIN)/pip || $(PYTHON) -m venv .venv; } && \
	$(BIN)/pip install --quiet "$$(grep '^uv==' requirements.txt)" && \
	{ $(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python .venv -r requirements.txt || \
		$(BIN)/pip install --quiet -r requirements.txt; } && \
	{ test ! -d components || $(BIN)/python -m compileall -q components; } && touch $@

moved:
	@rm -rf .venv

-include develop.mk
