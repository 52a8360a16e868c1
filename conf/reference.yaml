# The reference recipe: will a row convert within seven days? Level 1 also learns "ever", the easier question.
# Point it at your table with --set input=... --set labels.startCol=... and so on.
input: data/clicks.parquet
output: out/reference
id: id
label: converted_7d
labels: {startCol: clicked_at, convertedCol: converted_at, horizons: [7], asOf: "2027-01-01"}

levels:
  - learners:
      xgb_01: {type: XGBoost, n_estimators: 100, max_depth: 6, learning_rate: 0.01}
      xgb_06: {type: XGBoost, n_estimators: 100, max_depth: 6, learning_rate: 0.06}
      xgb_10: {type: XGBoost, n_estimators: 100, max_depth: 6, learning_rate: 0.1}
      xgb_30: {type: XGBoost, n_estimators: 100, max_depth: 6, learning_rate: 0.3}
      ridge: {type: ElasticNet, alpha: 0.0001, l1_ratio: 0, scale_indicators: false}
      elastic: {type: ElasticNet, alpha: 0.0001, l1_ratio: 0.5, scale_indicators: false}
      lasso: {type: ElasticNet, alpha: 0.0001, l1_ratio: 1, scale_indicators: false}
  - passthrough: true
    learners:
      bayes: {type: NaiveBayes}
      logistic: {type: LogisticRegression}
      svm: {type: LinearSVM}
      forest: {type: RandomForest, n_estimators: 100, max_depth: 12, max_samples: 200000}
      xgboost: {type: XGBoost, n_estimators: 100, max_depth: 6, learning_rate: 0.1}
