"""What every other package runs on: compiled kernels and their cache, threads, errors and progress."""
