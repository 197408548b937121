_target_: schnetpack.md.simulation_hooks.LangevinThermostat
temperature_bath: ${system.initializer.temperature}
time_constant: 100  # fs
