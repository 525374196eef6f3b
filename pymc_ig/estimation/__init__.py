"""`find_mle` and `em`: point estimates and their standard errors."""
