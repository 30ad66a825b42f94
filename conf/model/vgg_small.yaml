name: vgg_small
channels: [32, 64]
convs: 2
hidden: [256]
window: 3
stride: 1
padding: same
activation: relu
pool: max
pool_window: 2
