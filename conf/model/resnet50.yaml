# He et al., 2016, with each bottleneck's stride on its 3×3 convolution.
name: resnet50
input: [224, 224, 3]
channels: [64, 128, 256, 512]
blocks: [3, 4, 6, 3]
bottleneck: true
