"""The values that cross the wire or enter the journal."""
