source: tfds
