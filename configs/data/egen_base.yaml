_target_: schnetpack_egen.training.datamodule.EGenDataModule
_convert_: all
work_dir: ${run.work_dir}
data_dir: ${run.data_dir}
graph: ${graph}
seed: ${seed}
train_sampler_cls: null

source: null
test_source: null
skip_bad: false
charge_key: charge
multiplicity_key: multiplicity
split: molecule
group_by: compound
folds: null
fold: 0
split_seed: 0
split_key: split
val_fraction: 0.1
test_fraction: 0.2

batch_size: 16
eval_atoms: ${egen.cuda_or:20000,1500}
min_epoch_samples: 2000
max_epoch_samples: ${egen.cuda_or:500000,50000}
num_workers: ${egen.cuda_or:2,0}
