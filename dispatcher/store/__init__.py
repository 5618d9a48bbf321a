"""``state.db``. Its SQL lives here, in plain functions that take the connection first."""
