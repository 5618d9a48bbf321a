"""The table in the app's database. Kept empty so that ``publish`` imports nothing heavy."""
