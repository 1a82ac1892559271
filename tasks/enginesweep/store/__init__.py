"""The truth about every run: records written once, coordinated by create-if-absent alone.

Code that runs every night reads runs and ledger entries from the newest back and stops early, so
that its reads do not grow with the store's age. A listed folder is never taken for a record, since
it appears before its first file does.
"""
