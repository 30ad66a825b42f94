# @package _global_
# The most accurate Fashion-MNIST network here.
defaults:
  - override /data: fashion_mnist
  - override /model: vgg_small
  - override /optimizer: muon

data: {val_fraction: 0.05}
model: {channels: [32, 64], norm: true, hidden: [128], dropout: 0.2}
optimizer: {lr: 0.02, weight_decay: 0.05, schedule: linear, warmup: 0.05}
augment: {shift: 1, flip: alternate, test_flip: true}
train: {epochs: 10, batch_size: 256, label_smoothing: 0.1}
tracking: {experiment: fashion_best, name: fashion_best}
