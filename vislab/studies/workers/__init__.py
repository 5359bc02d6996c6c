"""Running a study's work in processes, on this machine or on Slurm."""
