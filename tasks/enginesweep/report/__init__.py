"""What people and programs are shown. It may read a run's records, and changes none."""
