# The host's wheel has no configs for spkmd. These run a model of experiment=forcefield:
# spkmd calculator.model_file=runs/NAME system.molecule_file=start.xyz simulation_dir=md dynamics.n_steps=1000
defaults:
  - _self_
  - dynamics/thermostat: null

simulation_dir: ???
device: cpu
precision: 64  # float32 would round total energies of thousands of eV to a meV
seed: null
overwrite: false
restart: null
load_config: null

calculator:
  _target_: schnetpack_egen.integrations.spkmd.EGenMDCalculator
  model_file: ???
  skin: 1.0
  stress: false
  charge: 0
  multiplicity: null

system:
  molecule_file: ???
  load_system_state: null
  n_replicas: 1
  position_unit_input: Angstrom
  mass_unit_input: 1.0
  initializer:
    _target_: schnetpack.md.MaxwellBoltzmannInit
    temperature: 300

dynamics:
  n_steps: ???
  progress: true
  integrator:
    _target_: schnetpack.md.integrators.VelocityVerlet
    time_step: 0.5  # fs
  thermostat: null
  barostat: null
  simulation_hooks: []

callbacks:
  checkpoint:
    _target_: schnetpack.md.simulation_hooks.Checkpoint
    checkpoint_file: checkpoint.chk
    every_n_steps: 100
  hdf5:
    _target_: schnetpack.md.simulation_hooks.FileLogger
    filename: simulation.hdf5
    buffer_size: 100
    every_n_steps: 1
    precision: ${precision}
    data_streams:
      - _target_: schnetpack.md.simulation_hooks.MoleculeStream
        store_velocities: true
      - _target_: schnetpack.md.simulation_hooks.PropertyStream
        target_properties: [energy, forces]

hydra:
  run:
    dir: ${simulation_dir}
  job:
    chdir: true
