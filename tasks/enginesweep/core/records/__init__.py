"""What the store holds, as typed data."""
