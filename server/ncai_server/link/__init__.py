"""What the service and its tracers say to each other. They share nothing else."""
