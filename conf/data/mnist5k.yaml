source: mnist5k
val_fraction: 0.125
test_fraction: 0.2
