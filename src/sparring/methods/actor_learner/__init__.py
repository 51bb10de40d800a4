"""Methods that are written as a `Learner`, for which Sparring does the acting."""
