# The demo's data on a cluster that changes: add and remove nodes while it runs.
# `raypipe demo --data-only` writes the data. On several machines, storage and data.path must be shared or URIs.
name: elastic
storage: runs
data:
  path: raypipe-demo/data
  time: date
  target: sales
  group_ids: [store, product]
  static_categoricals: [store, product]
  time_varying_known_categoricals: [promotion]
  time_varying_known_reals: [price]
  calendar: [day_of_week]
  transformation: log1p
window:
  max_encoder_length: 28
  max_prediction_length: 14
model:
  hidden_size: 16
train:
  max_epochs: 3
  checkpoint_every: 10s
  audit: true
scale:
  workers: [1, 4]
