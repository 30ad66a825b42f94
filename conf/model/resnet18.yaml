# He et al., 2016.
name: resnet18
input: [224, 224, 3]
channels: [64, 128, 256, 512]
blocks: [2, 2, 2, 2]
