"""The wording that all front ends, prompts, reports and exports share."""
