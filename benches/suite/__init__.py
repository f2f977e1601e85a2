"""tollbar's benchmarks. They start the real programs and drive them with `tollbar bench`."""
