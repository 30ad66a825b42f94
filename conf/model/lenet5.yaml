# LeCun et al., 1998, with ReLU and max pooling. The padding takes 28×28 digits to their 32×32.
name: lenet5
stack:
  - {type: conv, filters: 6, window: 5, padding: 2}
  - {type: activation}
  - {type: pool}
  - {type: conv, filters: 16, window: 5}
  - {type: activation}
  - {type: pool}
  - {type: conv, filters: 120, window: 5}
  - {type: activation}
  - {type: dense, units: 84}
  - {type: activation}
  - {type: dense, init: lecun}
