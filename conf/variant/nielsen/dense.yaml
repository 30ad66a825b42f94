# @package _global_
model: {name: dense, channels: []}
