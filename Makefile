PYTHON ?= python$(shell cat .python-version)
# Installs packages in the virtual environment $(@D).
INSTALL ?= $(@D)/bin/pip install -q

.PHONY: demo test lint

# The base install only: no PyTorch, and no downloads other than the packages.
demo: .venv-demo/installed
	.venv-demo/bin/malstm score "He is smart." "A truly wise man."
	.venv-demo/bin/malstm score "A flight from Oslo to Rome" "A flight from Rome to Oslo"
	.venv-demo/bin/malstm score "怎么重置密码" "How do I reset my password?"
	.venv-demo/bin/malstm search examples/faq.csv "can I get my money back?" --column question -k 1
	.venv-demo/bin/malstm index examples/handbook --out build/demo-index
	.venv-demo/bin/malstm search build/demo-index "My parcel is damaged" -k 1
	.venv-demo/bin/malstm link examples/customers.csv examples/invoices.csv
	.venv-demo/bin/malstm cluster examples/tickets.csv
	.venv-demo/bin/malstm train examples/pairs.csv --out build/demo-model --overwrite
	.venv-demo/bin/malstm score "He is smart." "A truly wise man." --model build/demo-model

test: .venv/installed
	.venv/bin/pytest -n 2 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv-demo/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(INSTALL) -e .
	touch $@

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(INSTALL) -e ".[test,lint]"
	touch $@
