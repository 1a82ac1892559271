"""What people and programs are shown. It formats what it is given, and reads nothing."""
