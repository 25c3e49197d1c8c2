# Boosted trees on a table. It needs `raypipe[xgboost]`, and `python jobs/make_data.py market` writes the data.
data:
  path: example-data/market
  layout: table
  time: date_id
  group_ids: [symbol_id]
  features: feature_*
  target: responder_0
  weight: weight
validation:
  length: 5
  patience: 10    # rounds without a better validation loss
model:
  kind: xgboost
  max_depth: 5
  subsample: 0.8
train:
  max_steps: 300    # rounds
  learning_rate: 0.1
