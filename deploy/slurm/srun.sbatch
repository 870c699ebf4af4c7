#!/bin/sh
# A job whose ranks Slurm starts itself, and which outlives dead ranks:  sbatch srun.sbatch PROGRAM [ARGUMENT...]
# srun's exit status is the highest of its tasks', so it tells of a rank that the job has survived too.
# --mpi=pmix serves as well.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --no-kill

OUTRIGGER_WITH_FT=ulfm srun --mpi=pmi2 --no-kill --kill-on-bad-exit=0 --wait=0 "$@"
