# @package _global_
model: {pool_window: 3, pool_stride: 2}
