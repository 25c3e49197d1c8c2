# A table from a Zarr array of records. It needs `raypipe[zarr]`; `python jobs/make_data.py market-zarr` writes it.
data:
  path: example-data/market-zarr
  layout: table
  time: date_id
  group_ids: [symbol_id]
  features: feature_*
  target: responder_0
  weight: weight
model:
  kind: mlp
train:
  max_epochs: 5
