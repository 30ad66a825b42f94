# @package _global_
# One layer of sigmoid filters, trained by plain gradient descent on the hand-written rules.
defaults:
  - override /data: mnist
  - override /optimizer: sgd

data: {standardize: false}
model: {hidden: [], activation: sigmoid}
optimizer: {lr: 0.03, momentum: 0, schedule: constant}
train: {epochs: 20, batch_size: 10, loss: quadratic, gradients: delta, min_weight_change: 0.001}
tracking: {experiment: textbook, name: textbook}
