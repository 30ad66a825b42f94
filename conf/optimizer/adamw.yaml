name: adamw
lr: 0.003
weight_decay: 0.01
warmup: 0.15
