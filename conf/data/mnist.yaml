source: mnist
