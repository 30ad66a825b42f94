# @package _global_
# 99% in the least training time.
defaults:
  - override /data: mnist
  - override /model: two_conv
  - override /optimizer: muon

data: {val_fraction: 0.03}
model: {channels: [16, 24], hidden: [128], init: lecun, layers: {conv2: {window: 3}}}
optimizer: {lr: 0.06, rest_lr: 0.01, momentum: 0.7, beta2: 0.9, schedule: linear, warmup: 0.05}
train: {epochs: 1, batch_size: 256, label_smoothing: 0.1}
tracking: {experiment: mnist_fast, name: mnist_fast}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2,3,4
