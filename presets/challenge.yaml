# Attention LSTMs, Transformers and two ensembles on Conceptual Captions, at the challenge winner's settings. It needs
# GPUs and days; docs/methods.md lists the differences.
#
#   uv run snakemake --cores all results/report.html --directory STUDY \
#       --configfile presets/challenge.yaml --config data=DIR
#
# DIR holds the two TSV files and the directories train/ and val/. An image is named by its row index: train/17.jpg.
title: Conceptual Captions

datasets:
  training:
    format: conceptual
    captions: Train_GCC-training.tsv
    media: train
    split: train
    follow_links: true  # 3.3 million images, unless the directory exists
    max_missing: 0.5  # many of the links are dead
    source: &source >-
      The TSV files are not downloaded, since Google's URLs are reported dead. Get them from
      ai.google.com/research/ConceptualCaptions/download if it serves them again, or convert the Hugging Face dataset
      google-research-datasets/conceptual_captions as capmake's docs/downloads.md shows.
  validation:
    format: conceptual
    captions: Validation_GCC-1.1.0-Validation.tsv
    media: val
    split: [val, test]  # alternating rows, since the challenge's test set is not public
    follow_links: true
    max_missing: 0.5
    source: *source

encoders:
  regions: {architecture: resnet101, weights: timm/resnet101.tv_in1k, size: 448, tokens: regions}
  # If you have the bottom-up features of the published system, add this encoder and name it in the feature set below.
  # bottom_up: {files: {training: train_features, validation: val_features}}

features:
  regions: [regions]

experiments:
  lstm:
    features: regions
    model: {architecture: attention_lstm, embedding: 512, hidden: 2400, attention: 512, dropout: 0.5}
    batch_size: 250
    rate: 5.0e-4
    rate_decay: 0.8
    rate_decay_every: 3
    weight_decay: 0
    label_smoothing: 0.1
    drop_worst: 0.2
    drop_worst_after: 6
    epochs: 13
    decoding: &search {search: beam, beam: 5, forbid: [repeats, unknown, bad_endings]}

  base:
    features: regions
    model: {architecture: transformer, hidden: 512, feedforward: 2048, heads: 8, layers: 6, encoder_layers: 6}
    batch_size: 250
    warmup_steps: 40000  # with no `rate`, the peak follows from this and `hidden`
    weight_decay: 0
    drop_worst: 0.2
    drop_worst_after: 6
    epochs: 15
    decoding: *search

  huge:
    like: base
    model: {hidden: 1024, feedforward: 4096}
    epochs: 20

  lstm_resplit: {like: lstm, resplit: 1, seeds: 1}
  huge_resplit: {like: huge, resplit: 1, seeds: 1}

  lstm_rl:
    start: lstm
    objective: leave_one_out
    reward: cider_d
    samples: 5
    batch_size: 50
    rate: 1.0e-5
    epochs: 5  # not published
  base_rl: {like: lstm_rl, start: base}
  huge_rl: {like: lstm_rl, start: huge}

  ensemble_ce: {members: [lstm, base, huge, lstm_resplit, huge_resplit], decoding: *search}
  ensemble_rl: {members: [lstm_rl, base_rl, huge_rl], decoding: *search}

sweeps:
  weights:  # the published table. Both ensembles keep equal weights, as they were submitted
    members: [lstm, huge]
    decoding: *search
    vary: {weights: [[1, 0], [0.8, 0.2], [0.5, 0.5], [0.3, 0.7], [0, 1]]}
