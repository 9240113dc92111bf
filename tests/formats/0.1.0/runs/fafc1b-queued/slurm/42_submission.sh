#!/bin/bash

# Parameters
#SBATCH --job-name=segtui
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --open-mode=append
#SBATCH --output=/project/runs/fafc1b-queued/slurm/%j_0_log.out
#SBATCH --requeue
#SBATCH --signal=USR2@90
#SBATCH --time=60

# command
export SUBMITIT_EXECUTOR=slurm
srun --unbuffered --output /project/runs/fafc1b-queued/slurm/%j_%t_log.out python -u -m submitit.core._submit /project/runs/fafc1b-queued/slurm
