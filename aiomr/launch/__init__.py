"""`aiomr up` and `aiomr down`: a coordinator here, and workers through ssh or Slurm."""
