"""Vision towers: the families that Baton reads, and what both back ends need to run one."""
