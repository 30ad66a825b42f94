# @package _global_
model: {channels: [20]}
