# The recommended recipe on Flickr8k, sized for two CPU cores.
#
#   uv run snakemake --cores all results/report.html --directory STUDY \
#       --configfile presets/flickr8k.yaml --config data=DIR
#
# DIR holds images/, Flickr8k.token.txt and the three official lists.
title: The recommended recipe on Flickr8k

downloads:  # only what DIR lacks
  images:
    url: https://github.com/jbrownlee/Datasets/releases/download/Flickr8k/Flickr8k_Dataset.zip
    member: Flicker8k_Dataset
    checksum: md5:f18a1e2920de5bd84dae7cf08ec78978
  Flickr8k.token.txt: &text
    url: https://github.com/jbrownlee/Datasets/releases/download/Flickr8k/Flickr8k_text.zip
    member: Flickr8k.token.txt
    checksum: md5:bf6c1abcb8e4a833b7f922104de18627
  Flickr_8k.trainImages.txt: {<<: *text, member: Flickr_8k.trainImages.txt}
  Flickr_8k.devImages.txt: {<<: *text, member: Flickr_8k.devImages.txt}
  Flickr_8k.testImages.txt: {<<: *text, member: Flickr_8k.testImages.txt}

datasets:
  flickr8k:
    format: flickr8k
    captions: Flickr8k.token.txt
    media: images
    splits:
      train: Flickr_8k.trainImages.txt
      val: Flickr_8k.devImages.txt
      test: Flickr_8k.testImages.txt

encoders:
  dinov2: {weights: facebook/dinov2-small, crop: false, tokens: grid, grid: 16, with_pooled: true}

features:
  image: dinov2

experiments:
  xe:
    features: image
    model:
      architecture: transformer
      hidden: 192
      feedforward: 512
      heads: 4
      layers: 2
      encoder_layers: 0
      dropout: 0.15
      feature_dropout: 0.1
      tied: true
      word_vectors: distilbert/distilgpt2
    token_dropout: 0.75  # a training step uses 64 of the 256 cells, and decoding uses all
    batch_size: 32
    captions_per_item: 5
    label_smoothing: 0.1
    optimizer: muon
    rate: 4.0e-3
    weight_decay: 0.1
    warmup_steps: 50
    cycle_epochs: 6
    epochs: 6
    seeds: [0, 1]

  best:  # consensus decoding over both models' samples
    members: [xe, xe-seed1]
    decoding: {search: consensus, samples: 96, temperature: 0.7}

published:
  Adaptive attention, fine-tuned ResNet-152: {scores: {cider_d: 0.587}, source: sulabhkatiyar/Adaptive_Att}
  LSTM, frozen VGG-16: {scores: {cider_d: 0.478}, source: sulabhkatiyar/show_tell}
