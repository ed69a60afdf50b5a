"""Checking and timing candidates, in workers that can be killed."""
