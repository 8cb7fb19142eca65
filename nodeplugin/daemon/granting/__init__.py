"""Turns an applicant, which is a container that asks for a pool, into a grant or a refusal."""
