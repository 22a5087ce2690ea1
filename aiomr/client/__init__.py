"""What a program touches: the client, its session and the results that it returns."""
