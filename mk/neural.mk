# PyTorch's Linux wheel brings several gigabytes of CUDA libraries, so its tests have their own environment.
.PHONY: neural-test neural-lock

neural-test: .venv-neural/.ready
	PATH=$(CURDIR)/.venv-neural/bin:$$PATH pytest -q -m neural

neural-lock: $(UV)
	$(UV) pip compile -q --universal --python-version 3.11 --no-header --no-annotate --group dev --extra neural \
	  pyproject.toml requirements/spark41.in -c requirements/spark41.txt -o requirements/neural.txt

.venv-neural/.ready: requirements/neural.txt pyproject.toml | $(UV)
	$(call install,$<)
