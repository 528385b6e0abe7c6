# Copy this file to ~/.config/dask/. Every dsense command then starts its workers through Slurm.
dsense:
  cluster: slurm

jobqueue:
  slurm:
    queue: null # your partition
    cores: 8 # number of workers in each Slurm job
    memory: 32GB # total for each Slurm job
    walltime: "12:00:00"
    log-directory: dsense-logs
