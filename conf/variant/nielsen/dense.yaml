# @package _global_
model: {channels: []}
