# The layers of Keller Jordan's CIFAR-10 speed run, airbench, for 32×32 colour images.
name: airbench
stack:
  - {type: conv, filters: 24, window: 2, init: whiten, frozen: true}
  - {type: activation, kind: gelu}
  - {type: conv, filters: 64, padding: same, bias: false, init: identity}
  - {type: pool}
  - {type: norm, momentum: 0.6, scale: false}
  - {type: activation, kind: gelu}
  - {type: conv, filters: 64, padding: same, bias: false, init: identity}
  - {type: norm, momentum: 0.6, scale: false}
  - {type: activation, kind: gelu}
  - {type: conv, filters: 256, padding: same, bias: false, init: identity}
  - {type: pool}
  - {type: norm, momentum: 0.6, scale: false}
  - {type: activation, kind: gelu}
  - {type: conv, filters: 256, padding: same, bias: false, init: identity}
  - {type: norm, momentum: 0.6, scale: false}
  - {type: activation, kind: gelu}
  - {type: conv, filters: 256, padding: same, bias: false, init: identity}
  - {type: pool}
  - {type: norm, momentum: 0.6, scale: false}
  - {type: activation, kind: gelu}
  - {type: conv, filters: 256, padding: same, bias: false, init: identity}
  - {type: norm, momentum: 0.6, scale: false}
  - {type: activation, kind: gelu}
  - {type: pool, window: 3}
  - {type: dense, bias: false, init: zeros}
