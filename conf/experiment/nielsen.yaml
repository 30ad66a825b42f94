# @package _global_
# M. Nielsen, Neural Networks and Deep Learning, chapter 6. His penalty ½·λ·Σw² / batches per
# epoch is a weight decay of λ / batches per epoch. The two rows with shifts want a GPU; add them
# with variant=nielsen/shifts,nielsen/dropout.
defaults:
  - override /data: mnist
  - override /optimizer: sgd

data: {split: last, val_fraction: 0.16666667, standardize: false}
model: {init: nielsen, activation: sigmoid}
optimizer: {lr: 0.1, momentum: 0, schedule: constant}
train: {epochs: 60, batch_size: 10}
tracking: {experiment: nielsen, name: nielsen}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: nielsen/dense,nielsen/one_conv,nielsen/two_conv,nielsen/relu
      seed: 0,1,2
