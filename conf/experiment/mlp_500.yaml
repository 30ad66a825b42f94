# @package _global_
# Two hidden layers of 500 units.
defaults:
  - override /data: mnist
  - override /model: mlp

model: {dropout: 0.1}
optimizer: {lr: 0.002}
train: {epochs: 20, batch_size: 128, label_smoothing: 0.1}
tracking: {experiment: mlp_500, name: mlp_500}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
