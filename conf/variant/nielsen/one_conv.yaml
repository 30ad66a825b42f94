# @package _global_
model: {name: one_conv, channels: [20]}
