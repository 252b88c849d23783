# The recommended recipe on 1,000 MSR-VTT clips, sized for two CPU cores.
#
#   uv run snakemake --cores all results/report.html --directory STUDY \
#       --configfile presets/msrvtt.yaml --config data=DIR
#
# DIR holds videos/, test_videodatainfo.json, and the lists train.txt, val.txt and test.txt with one video id per line.
title: The recommended recipe on MSR-VTT clips

datasets:
  msrvtt:
    format: msrvtt
    captions: test_videodatainfo.json
    media: videos
    splits: {train: train.txt, val: val.txt, test: test.txt}
    source: MSR-VTT's clips are for research only, and come from its authors at Microsoft Research. Put them there.

encoders:
  dinov2: {weights: facebook/dinov2-small, crop: false, frames: whole, count: 6, size: 168, tokens: grid, grid: 4, with_pooled: true}

features:
  video: dinov2

experiments:
  xe:
    features: video
    model:
      architecture: transformer
      hidden: 192
      feedforward: 512
      heads: 4
      layers: 2
      encoder_layers: 0
      dropout: 0.2
      feature_dropout: 0.3
      tied: true
      word_vectors: distilbert/distilgpt2
    token_dropout: 0.5
    batch_size: 32
    captions_per_item: 5
    label_smoothing: 0.1
    optimizer: muon
    rate: 4.0e-3
    weight_decay: 0.1
    warmup_steps: 50
    cycle_epochs: 4
    epochs: 4
    average_after: 3  # so the last epoch is exported; among 100 validation clips, an early one can win by chance
    seeds: [0, 1]

  best:  # consensus decoding over both models' samples
    members: [xe, xe-seed1]
    decoding: {search: consensus, samples: 128, temperature: 0.7}
