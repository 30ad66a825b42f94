source: fashion_mnist
