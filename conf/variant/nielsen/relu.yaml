# @package _global_
model: {name: relu, channels: [20, 40], activation: relu}
optimizer: {lr: 0.03, weight_decay: 0.00002}
