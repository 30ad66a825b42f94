# @package _global_
model: {window: 3, convs: 3}
