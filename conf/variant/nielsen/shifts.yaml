# @package _global_
model: {name: shifts, channels: [20, 40], activation: relu}
optimizer: {lr: 0.03, weight_decay: 0.000004}
augment: {neighbours: true}
