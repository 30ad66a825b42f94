# @package _global_
# Classic design choices, each set against `pooling` or, for the filter sizes, against each other.
defaults:
  - override /data: fashion_mnist

model: {channels: [12]}
train: {epochs: 5, batch_size: 128}
tracking: {experiment: small_filters, name: small_filters}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      variant: small_filters/pooling,small_filters/overlapping,small_filters/strided,small_filters/local,small_filters/dense,small_filters/one_7x7,small_filters/three_3x3
      seed: 0,1,2
