# @package _global_
model: {stride: 2, pool: none}
