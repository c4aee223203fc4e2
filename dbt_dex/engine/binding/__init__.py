"""Has the warehouse check nodes without building them."""
