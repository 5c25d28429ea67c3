# Workers as Slurm jobs, cancelled when the command ends. Needs the extra "slurm".
# The scheduler runs inside the command, so start that where compute nodes can reach it.
# Traffic uses TLS, with a certificate made for the run.
version: 1
kind: slurm
jobs: 2
cores_per_job: 1                    # in earnest, 4 to 16
memory_per_job: 2GB                 # in earnest, 2 GB or more a core
walltime: "01:00:00"                # in quotes; a job that reaches it is submitted again
least_workers: 1                    # work starts with this many, and the rest join later
wait_seconds: 1800
shared_folder: ~/.gum-dask/slurm    # for the jobs' logs and the run's key; every node must see it
# partition: compute
# account: analytics
# interface: ib0                    # default: the interface of the default route
# scratch_folder: /scratch          # where a worker spills to disk
# directives: ["--constraint=avx2"]
# skipped_directives: ["--mem"]     # for a site that refuses one of dask-jobqueue's own
