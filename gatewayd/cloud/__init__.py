"""The fleet's end: takes incidents in, names them, stores them and shows them."""
