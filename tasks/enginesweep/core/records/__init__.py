"""What the store keeps, as typed data. A record is written once, and has its format's version.

Later releases must open these as they are, so add fields with defaults and rename nothing.
Raise FORMAT_VERSION for a change that an earlier release would misread or refuse, such as a new key
in a plan's sweep, and keep the records' keys: that release can then tell its user to upgrade.
"""
