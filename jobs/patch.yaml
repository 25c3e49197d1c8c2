# A patch transformer on wide files. `python jobs/make_data.py sensors` writes the data.
data:
  path: example-data/sensors
  layout: wide
window:
  max_encoder_length: 992    # 31 patches; with the horizon, windows of 1,024 points
  max_prediction_length: 32
validation:
  length: 128
model:
  kind: patch
  patch_length: 32
train:
  batch_size: 64
  max_steps: 1000
  schedule: cosine
  warmup_steps: 50
