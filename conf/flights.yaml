# Will a flight arrive over 15 minutes late? `make demo` writes the tables and runs this.
input: out/flights/train.parquet
output: out/flights/run
id: id
label: late

columns:
  numbers: [month, day, day_of_year, weekday, hour, sched_dep_time, sched_arr_time, distance]
  categories: [carrier, flight, tailnum, origin, dest]

features:
  - {type: CooccurrenceTopics, inputCols: [carrier, flight, tailnum, origin, dest], k: 3, partners: 1}

folds: {k: 4}

levels:
  - learners:
      xgboost:
        type: Chain
        steps:
          - {type: TargetRates, columns: [flight, tailnum]}
          - {type: XGBoost, n_estimators: 150, max_depth: 8, learning_rate: 0.15, colsample_bytree: 0.6}
      leaves:
        type: Chain
        steps:
          - {type: Select, drop: [flight, tailnum]}
          - {type: Leaves, booster: {type: XGBoost, n_estimators: 40, max_depth: 7}}
          - {type: ElasticNet, alpha: 0.001, l1_ratio: 0, scale_indicators: false}
      linear: {type: ElasticNet, l1_ratio: 0}
  - learners:
      stacked:
        type: Chain
        steps: [{type: Logits}, {type: ElasticNet, alpha: 0.00001}]

score:
  input: out/flights/new.parquet
  output: out/flights/scores.csv
