"""`spark-submit jobs/score.py ARGS` is `sparkstack score ARGS`."""

import sys

from sparkstack.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
