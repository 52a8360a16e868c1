"""`spark-submit jobs/train.py ARGS` is `sparkstack train ARGS`."""

import sys

from sparkstack.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
