name: adam
lr: 0.003
warmup: 0.15
