# @package _global_
model: {name: dropout, channels: [20, 40], hidden: [1000, 1000], activation: relu, dropout: 0.5}
# Half his rate: dropout here doubles what it keeps, and at 0.03 some seeds lose every ReLU.
optimizer: {lr: 0.015}
augment: {neighbours: true}
train: {epochs: 40}
