# Delta, Iceberg, Hive, PostgreSQL and a browser, each the real thing. Spark fetches jars from Maven Central.
.PHONY: warehouse-test warehouse-packages

AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

warehouse-test: $(VENV)/.ready warehouse-packages
	tests/job/tables/with-postgresql pytest -q -m warehouse

warehouse-packages:
	@ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 && command -v chromium >/dev/null || { \
	  $(AS_ROOT) apt-get update -qq && \
	  $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive \
	    apt-get install -qq -y --no-install-recommends postgresql chromium; }
