# @package _global_
# The most accurate MNIST network here. `cnnjax evaluate RUN RUN RUN` scores the ensemble.
defaults:
  - override /data: mnist
  - override /model: vgg_small
  - override /optimizer: adamw

data: {val_fraction: 0.05}
model: {channels: [32, 64], padding: valid, norm: true, hidden: [128], dropout: 0.2}
optimizer: {lr: 0.004, weight_decay: 0.05}
augment: {shift: 2, rotate: 12, cutout: 6, test_shift: true}
train: {epochs: 30, batch_size: 64, label_smoothing: 0.1}
tracking: {experiment: mnist_best, name: mnist_best}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
