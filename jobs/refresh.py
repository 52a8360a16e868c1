"""`spark-submit jobs/refresh.py ARGS` is `sparkstack refresh ARGS`."""

import sys

from sparkstack.cli import main

if __name__ == "__main__":
    main(["refresh", *sys.argv[1:]])
