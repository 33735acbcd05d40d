"""Where a model's cost is: the records that `inspect` prints, and the page drawn from them."""
