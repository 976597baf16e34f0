"""What each command does, from files in to files out. `api.Model` is their front."""
