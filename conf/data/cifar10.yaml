source: cifar10
