"""From a user's job and inputs to a submission: validation, planning, the bundle and staging."""
