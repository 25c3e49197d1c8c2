# Your own LightningModule, from jobs/own_module.py. `python jobs/make_data.py sensors` writes the data.
data:
  path: example-data/sensors
  layout: wide
  normalize: window
window:
  max_encoder_length: 256
  max_prediction_length: 24
model:
  kind: jobs.own_module:StepModel
  transform: jobs.own_module:add_steps
  width: 64
train:
  max_steps: 1000
