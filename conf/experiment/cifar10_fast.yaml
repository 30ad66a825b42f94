# @package _global_
# airbench's ingredients. It wants a GPU; on a CPU, add seed=0 train.precision=float32.
defaults:
  - override /data: cifar10
  - override /model: airbench
  - override /optimizer: muon

data: {val_fraction: 0.01}
optimizer: {lr: 0.2, rest_lr: 0.01, momentum: 0.6, weight_decay: 0.15, schedule: linear}
augment: {shift: 2, fill: reflect, flip: alternate, test_flip: true, test_shift: true}
train: {epochs: 8, batch_size: 2000, precision: bf16, label_smoothing: 0.2}
tracking: {experiment: cifar10_fast, name: cifar10_fast}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(10)
