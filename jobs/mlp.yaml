# A network on a table. `python jobs/make_data.py market` writes the data.
data:
  path: example-data/market
  layout: table
  time: date_id
  start: 5
  group_ids: [symbol_id]
  features: feature_*
  target: [responder_0, responder_1]
  weight: weight
  fill_value: 0
validation:
  length: 5    # days
model:
  kind: mlp
train:
  max_epochs: 5
  schedule: cosine
