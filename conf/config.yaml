# Every key and its default is declared in cnnjax/config.py, and arrives here as `base`.
defaults:
  - base
  - data: mnist5k
  - model: one_conv
  - optimizer: adam
  - _self_
  - experiment: null
  - override hydra/launcher: cnnjax

hydra:
  job:
    name: train
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  help:
    app_name: cnnjax train
  job_logging:
    root:
      handlers: [file]  # the console shows the whole sweep, not one job
