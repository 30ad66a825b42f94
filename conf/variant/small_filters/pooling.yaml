# @package _global_
model: {pool: max}
