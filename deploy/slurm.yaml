# Copy to ~/.config/dask/, and every dsense command starts its workers through Slurm.
dsense:
  cluster: slurm

jobqueue:
  slurm:
    queue: null # your partition
    cores: 8 # workers in each job
    memory: 32GB # of each job
    walltime: "12:00:00"
    log-directory: dsense-logs
