# Wraps plain pulumi commands. `inferstack setup` installs what the stack needs and prints their environment.
STACK ?= dev
PYTHON ?= python3
export STACK

BIN := .venv/bin
VENV := .venv/.installed
# An environment works only where it was made.
MOVED := $(shell made=$$(sed -n 's|^command = .* -m venv /|/|p' .venv/pyvenv.cfg 2>/dev/null); test -d "$${made:-.}" || echo moved)
with_pulumi = settings=$$($(BIN)/inferstack setup --for $(1) -- "$$STACK") && eval "$$settings" &&
STACK_FLAGS = --stack "$$STACK" --config-file "$$INFERSTACK_CONFIG_FILE" $(PULUMI_FLAGS)

.PHONY: help up preview down outputs api-key review install moved

help:
	@echo 'make up | preview | down | outputs | api-key | review   [STACK=dev] [PULUMI_FLAGS=...]'

up: $(VENV)
	@$(call with_pulumi,up) pulumi up --yes --policy-pack policies $(STACK_FLAGS) && \
		pulumi stack output --json | $(BIN)/inferstack summary "$$STACK"

# A preview saves nothing, yet on a file backend it would serialize the whole state after every step.
preview: $(VENV)
	@$(call with_pulumi,preview) PULUMI_SKIP_CHECKPOINTS=true pulumi preview --policy-pack policies $(STACK_FLAGS)

down: $(VENV)
	@$(call with_pulumi,state) pulumi destroy --yes $(STACK_FLAGS)

outputs: $(VENV)
	@$(call with_pulumi,state) pulumi stack output --json --show-secrets

api-key: $(VENV)
	@$(call with_pulumi,state) pulumi stack output --show-secrets apiKey

review: $(VENV)
	@$(call with_pulumi,preview) $(BIN)/inferstack review --stack "$$STACK"

install: $(VENV)

# uv is many times faster, and pip knows the user's own index settings. All of it prints to stderr.
$(VENV): requirements.txt $(MOVED)
	@exec >&2; echo 'inferstack: setting up .venv (once) ...'; \
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=...")' && \
	{ test -x $(BIN)/pip || $(PYTHON) -m venv .venv; } && \
	$(BIN)/pip install --quiet "$$(grep '^uv==' requirements.txt)" && \
	{ $(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python .venv -r requirements.txt || \
		$(BIN)/pip install --quiet -r requirements.txt; } && \
	{ test ! -d components || $(BIN)/python -m compileall -q components; } && touch $@

moved:
	@rm -rf .venv

-include develop.mk
