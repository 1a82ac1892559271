"""This machine: its folders, processes, devices and downloads."""
