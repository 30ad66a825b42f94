# @package _global_
model: {name: dropout, channels: [20, 40], hidden: [1000, 1000], activation: relu, dropout: 0.5}
optimizer: {lr: 0.03}
augment: {neighbours: true}
train: {epochs: 40}
