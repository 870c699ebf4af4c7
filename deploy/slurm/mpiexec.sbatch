#!/bin/sh
# A job that outlives dead ranks and dead nodes:  sbatch mpiexec.sbatch PROGRAM [ARGUMENT...]
# Without --no-kill, Slurm ends the job when one of its nodes fails.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --no-kill

mpiexec --with-ft ulfm "$@"
