# @package _global_
# LeNet-5's layers with today's training, and like the published figure without distortions.
defaults:
  - override /data: mnist
  - override /model: lenet5
  - override /optimizer: adamw

optimizer: {weight_decay: 0.05}
train: {epochs: 15, batch_size: 64, label_smoothing: 0.1}
tracking: {experiment: lenet5, name: lenet5}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
