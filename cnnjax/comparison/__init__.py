"""`compare`: a rate for each design, then repeats, then the winner on all the images."""
