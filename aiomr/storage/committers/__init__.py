"""The output committers: by rename where storage has one, and by pending uploads on S3."""
