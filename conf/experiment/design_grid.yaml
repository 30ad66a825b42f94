# @package _global_
# Which of stride, window and pooling matter, and which are noise.
defaults:
  - override /data: mnist

train: {epochs: 4, batch_size: 128}
tracking: {experiment: design_grid, name: design_grid}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: mnist,fashion_mnist
      model.stride: 1,2
      model.window: 3,5,7
      model.pool: max,avg,l2
      seed: 0,1,2
