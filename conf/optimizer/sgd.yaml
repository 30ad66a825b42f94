name: sgd
lr: 0.02
momentum: 0.9
