name: muon
lr: 0.02
momentum: 0.9
rest_lr: 0.003
