# @package _global_
model: {window: 7}
