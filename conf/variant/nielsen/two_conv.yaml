# @package _global_
model: {name: two_conv, channels: [20, 40]}
