name: mlp
channels: []
hidden: [500, 500]
activation: relu
