# The wheel, with no extras and none of the tools for development, used from outside the checkout.
.PHONY: install-test

install-test: | $(UV)
	rm -rf dist
	$(UV) build -q --wheel --python .venv-tools/bin/python
	$(UV) venv -q --clear --python .venv-tools/bin/python .venv-wheel
	$(UV) pip install -q --python .venv-wheel -c requirements/spark41.txt dist/*.whl
	tests/installed.sh $(CURDIR)/.venv-wheel/bin
