"""The sections of a sweep file, as typed data."""
