# An LSTM with SCST and its sweeps, then attention models and ensembles, on Flickr8k and sized for two CPU cores.
#
#   uv run snakemake --cores all results/report.html --directory STUDY \
#       --configfile presets/flickr8k-study.yaml --config data=DIR
#
# DIR holds images/, Flickr8k.token.txt and the three official lists.
title: Self-critical training and the challenge entry on Flickr8k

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
  resnet50: {architecture: resnet50, weights: timm/resnet50.a1_in1k, tokens: grid, grid: 4}
  resnet18: {architecture: resnet18, weights: timm/resnet18.a1_in1k}

features:
  image: [resnet50, resnet18]  # the LSTM takes the grid's mean, which is the pooled vector
  grid: [resnet50]

experiments:
  xe:  # experiment 1
    features: image
    model: {embedding: 384, hidden: 256, layers: 1, dropout: 0.3}  # a second layer learns far slower per minute
    rate: 3.0e-3
    weight_decay: 2.0e-5
    epochs: 10
    decoding: {forbid: []}  # unconstrained greedy, so that reward hacking is visible

  scst_cider:  # experiment 2
    like: initial_epoch
    epochs: 16

  scst_cider_d:  # experiment 3
    like: scst_cider
    reward: cider_d

  attention:  # drop-worst is off, since these captions are clean
    features: grid
    model: {architecture: attention_lstm, embedding: 192, hidden: 256, attention: 96, dropout: 0.35}
    batch_size: 24
    captions_per_item: 5
    rate: 2.5e-3
    rate_decay: 0.7
    rate_decay_every: 2
    label_smoothing: 0.1
    epochs: 10
    decoding: &search {search: beam, beam: 5, length_penalty: 1}

  transformer:
    like: attention
    model: {architecture: transformer, hidden: 192, feedforward: 512, heads: 4, layers: 2, encoder_layers: 0, feature_dropout: 0.3}
    warmup_steps: 250
    rate: 2.0e-3
    rate_decay: 0.4
    rate_decay_every: 3
    epochs: 7

  transformer_resplit:
    like: transformer
    model: {encoder_layers: 1}
    resplit: 1
    seeds: 1

  attention_rl:
    start: attention
    objective: leave_one_out
    batch_size: 32
    rate: 5.0e-4
    rate_decay: 0.6
    rate_decay_every: 2
    epochs: 8
  transformer_rl: {like: attention_rl, start: transformer, rate: 4.0e-4, epochs: 7}
  transformer_resplit_rl: {like: transformer_rl, start: transformer_resplit, seeds: 1}

  ensemble_ce: {members: [attention, transformer, transformer_resplit], decoding: *search}
  ensemble_rl: {members: [attention_rl, transformer_rl, transformer_resplit_rl], decoding: *search}

sweeps:
  clip:
    start: xe
    start_epoch: 8
    objective: scst
    reward: cider
    stopping: false  # as published; the report shows where the stopping rule would have ended the run
    rate: 4.0e-4  # eight times presets/thesis.yaml's, since a run here has about a hundredth of its steps
    steps_per_epoch: 120
    epochs: 1
    vary: {clip: [0.1, 0]}
  decay:
    like: clip
    vary: {weight_decay: [0, 1.0e-6]}
  initial_epoch:
    like: decay
    vary: {start_epoch: [6, 8, 10]}
  weights:  # only reported; both ensembles keep equal weights
    members: [attention, transformer]
    decoding: *search
    vary: {weights: [[1, 0], [0.75, 0.25], [0.5, 0.5], [0.25, 0.75], [0, 1]]}
