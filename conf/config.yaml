# Every key and its default is declared in cnnjax/config/, and arrives here as `base`.
defaults:
  - base
  - data: mnist5k
  - model: one_conv
  - optimizer: adam
  - _self_
  - experiment: null
  - variant: null  # one case of an experiment, where several settings change together
  - override hydra/sweeper: cnnjax
  - override hydra/launcher: cnnjax
  - override hydra/job_logging: file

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
