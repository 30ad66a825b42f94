# @package _global_
model: {local: true}
