# Measure the effect of each option and of early stopping on one small model on Flickr8k. See docs/recipe.md.
#
#   uv run snakemake --cores all results/report.html --directory STUDY --configfile benchmarks/remedies.yaml --config data=DIR
title: Remedies on Flickr8k

datasets:
  flickr8k:
    format: flickr8k
    captions: Flickr8k.token.txt
    media: images
    splits: {train: Flickr_8k.trainImages.txt, val: Flickr_8k.devImages.txt, test: Flickr_8k.testImages.txt}

encoders:
  resnet18: {architecture: resnet18, weights: timm/resnet18.a1_in1k, tokens: grid, grid: 4}
  dinov2: {weights: facebook/dinov2-small, crop: false, tokens: grid, grid: 16, with_pooled: true}
features: {resnet18: resnet18, dinov2: dinov2}
metrics: [bleu_4, cider_d]

experiments:
  baseline:
    features: resnet18
    model: {architecture: transformer, hidden: 128, feedforward: 256, heads: 4, layers: 1, encoder_layers: 0, feature_dropout: 0.1}
    batch_size: 32
    captions_per_item: 5
    rate: 3.0e-3
    epochs: 3

  dinov2: {like: baseline, features: dinov2, token_dropout: 0.875}
  gpt2: {like: baseline, model: language_model, batch_size: 8, rate: 5.0e-4, steps_per_epoch: 80, epochs: 1}
  word_vectors: {like: baseline, model: {word_vectors: distilbert/distilgpt2}}
  muon: {like: baseline, optimizer: muon, weight_decay: 0.1}
  frequency_aware: {like: baseline, frequency_aware: true}
  one_cycle: {like: baseline, cycle_epochs: 3}
  averaged: {like: baseline, average_after: 2}

  beam: {like: baseline, decoding: {search: beam, beam: 6, n_best: 6, length_penalty: 1}}
  diverse_beam: {like: beam, decoding: {groups: 3}}
  consensus: {like: baseline, decoding: {search: consensus, samples: 32, temperature: 0.7}}

  policy: {start: baseline, objective: leave_one_out, rate: 5.0e-4, steps_per_epoch: 90, epochs: 1}
  mixed_reward: {like: policy, reward: {cider_d: 1, bleu_4: 1, rouge_l: 1}, select: cider_d}
  mixed_xe: {like: policy, xe_weight: 0.1}
  longer_policy: {like: policy, epochs: 6}

  # XE, then SCST with CIDEr or CIDEr-D, on a small LSTM. `scst_cider_free` continues the same run past the early stop.
  lstm:
    features: resnet18
    model: {embedding: 128, hidden: 128, layers: 1, dropout: 0.2}
    rate: 5.0e-3
    epochs: 4
    decoding: {forbid: []}
  scst_cider: {start: lstm, objective: scst, reward: cider, rate: 1.0e-3, steps_per_epoch: 60, epochs: 12}
  scst_cider_free: {like: scst_cider, stopping: false}
  scst_cider_d: {like: scst_cider, reward: cider_d}
