# Separate processes on loopback: a standalone cluster, Spark Connect, an S3 server, and Spark 3.5 with SynapseML.
# Spark fetches jars from Maven Central.
.PHONY: cluster-test cluster-lock

SPARK35_TESTS := tests/engine tests/stacking/test_out_of_fold.py tests/stacking/test_inputs.py

cluster-test: export SPARK_LOCAL_IP := 127.0.0.1
cluster-test: .venv/.ready .venv-spark35/.ready .venv-s3/.ready
	.venv/bin/pytest -q -m cluster tests/cluster --ignore tests/cluster/spark35
	PATH=$(CURDIR)/.venv-spark35/bin:$$PATH pytest -q -m cluster tests/cluster/spark35
	PATH=$(CURDIR)/.venv-spark35/bin:$$PATH pytest -q $(SPARK35_TESTS)

cluster-lock: $(UV)
	$(UV) pip compile -q --universal --python-version 3.11 --no-header --no-annotate requirements/s3.in -o requirements/s3.txt

.venv-s3/.ready: requirements/s3.txt | $(UV)
	$(UV) venv -q --allow-existing --python .venv-tools/bin/python $(@D)
	$(UV) pip install -q --python $(@D) -r $<
	touch $@
