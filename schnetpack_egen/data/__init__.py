"""From files to batches: readers, the database and its cache, splits and sampling."""
