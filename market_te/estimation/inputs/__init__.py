"""Conversion of a caller's data to arrays, ticker eligibility, and the transforms of a series."""
