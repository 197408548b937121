"""One reader per file format. Each yields records, and a `BadRecord` in place of one it cannot read."""
