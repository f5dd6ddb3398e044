"""`compare`: its methods, its runs and its folder."""
