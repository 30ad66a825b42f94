# Krizhevsky et al., 2012, as one tower and without local response normalisation.
name: alexnet
input: [227, 227, 3]
stack:
  - {type: conv, filters: 96, window: 11, stride: 4}
  - {type: activation}
  - {type: pool, window: 3, stride: 2}
  - {type: conv, filters: 256, window: 5, padding: 2}
  - {type: activation}
  - {type: pool, window: 3, stride: 2}
  - {type: conv, filters: 384, window: 3, padding: 1}
  - {type: activation}
  - {type: conv, filters: 384, window: 3, padding: 1}
  - {type: activation}
  - {type: conv, filters: 256, window: 3, padding: 1}
  - {type: activation}
  - {type: pool, window: 3, stride: 2}
  - {type: dense, units: 4096}
  - {type: activation}
  - {type: dropout}
  - {type: dense, units: 4096}
  - {type: activation}
  - {type: dropout}
  - {type: dense, init: lecun}
