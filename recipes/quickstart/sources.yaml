kind: source
name: fashion-mnist
description: >-
  Fashion-MNIST: 60,000 training and 10,000 test images of clothes, with their labels. Published by Zalando Research
  (Han Xiao, Kashif Rasul and Roland Vollgraf) under the MIT licence.
# Debian compresses the files differently from the publisher, so the decompressed bytes are what is pinned.
debian: dataset-fashion-mnist
take: usr/share/datasets/fashion-mnist/*-ubyte.gz
decompress: true
also:
  - url: http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/
    files:
      - train-images-idx3-ubyte.gz
      - train-labels-idx1-ubyte.gz
      - t10k-images-idx3-ubyte.gz
      - t10k-labels-idx1-ubyte.gz
    decompress: true
---
kind: source
name: resnet18-weights
description: ResNet-18 trained on ImageNet-1k. Published by timm (Ross Wightman) under the Apache-2.0 licence.
huggingface: timm/resnet18.a1_in1k
files: [model.safetensors]
---
kind: source
name: sample-photos
description: >-
  Six colour photographs that scikit-image ships. Public domain: astronaut and hubble_deep_field (NASA), rocket (SpaceX).
  CC0: chelsea (Stefan van der Walt), coffee (Rachel Michetti), retina (Mikael Häggström).
pypi: scikit-image==0.26.0
take:
  - skimage/data/astronaut.png
  - skimage/data/chelsea.png
  - skimage/data/coffee.png
  - skimage/data/hubble_deep_field.jpg
  - skimage/data/retina.jpg
  - skimage/data/rocket.jpg
