"""Trees and networks, cross-fitted to what the linear models leave, and their regularizers."""
