"""Stage one: score tests of every ordered pair, at every lag and for each lag feature."""
