"""Times normkit beside its peers and a plain copy. bench/run is the command."""
