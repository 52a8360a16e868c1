#!/usr/bin/env bash
# Train and score with the sparkstack that is installed in the folder $1, far from the checkout.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$1/python" -c "
from sklearn.datasets import load_breast_cancer
load_breast_cancer(as_frame=True).frame.to_csv('rows.csv', index_label='id')"
"$1/sparkstack" train --input rows.csv --label target --id id --output run --preset fast
"$1/sparkstack" score --model run --input rows.csv --output scores.csv
"$1/python" -c "
import pandas as pd
both = pd.read_csv('rows.csv').merge(pd.read_csv('scores.csv'))
assert len(both) == 569 and (both.target == both.prediction).mean() > 0.95"
