name: two_conv
channels: [20, 40]
convs: 1
hidden: [100]
window: 5
stride: 1
padding: valid
activation: relu
pool: max
pool_window: 2
