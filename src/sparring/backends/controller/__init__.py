"""`sparring controller`: one process in each namespace that looks after Sparring's runs."""
