"""The dry run's estimate of the time and the disk space that a study still needs."""
