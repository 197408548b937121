# @package _global_
# spkpredict --config-name predict_egen datapath=/abs/data.db modeldir=/abs/runs/NAME outputdir=/abs/out
defaults:
  - predict
  - _self_

cutoff: null
write_interval: batch  # the host's writer fails on `epoch`
enable_grad: true

trainer:
  accelerator: ${egen.cuda_or:cuda,cpu}
  logger: false

data:
  distance_unit: Ang
  load_properties: []
  transforms:
    - _target_: schnetpack_egen.loading.neighbor_list_of
      run: best_model  # spkpredict runs inside modeldir
    - _target_: schnetpack.transform.CastTo32
