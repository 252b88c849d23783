# The demo: small LSTM, attention LSTM and Transformer models on generated data, with sweeps and an ensemble.
# `capmake init DIR --data DATA` creates a study for your data. docs/reference.md lists every setting.
title: capmake demo

# Generates the data in results/generated. With real data, delete this and point `data` at its directory.
generate: {stills: 100, clips: 400}
data: results/generated

# Items of the same split are merged. Paths are relative to `data`.
datasets:
  stills:
    format: csv  # or json, sidecar, coco, flickr8k and others; see docs/data.md
    captions: stills.csv
    media: stills
    split: train  # the whole dataset; `splits` takes list files instead
  clips:
    format: csv  # its `split` column assigns train, val and test
    captions: clips.csv
    media: clips

# Weights are a Hugging Face name or a local file. Time grows with the square of `size`; use 224 for real images.
encoders:
  resnet18: {architecture: resnet18, weights: timm/resnet18.a1_in1k, size: 112}
  resnet50: {architecture: resnet50, weights: timm/resnet50.a1_in1k, size: 112}
  # Attention needs several tokens: `grid`, `time` (one for each frame) or `regions` (from a detector).
  resnet18_grid: {architecture: resnet18, weights: timm/resnet18.a1_in1k, size: 112, tokens: grid, grid: 3}
  # Takes every 16th of a clip's 128 center frames. If you have Kinetics weights, prefer `i3d_r50`.
  i3d_inflated: {architecture: i3d_r50_inflated, weights: timm/resnet50.a1_in1k, size: 64, stride: 16}

# A feature set combines encoders: the LSTM concatenates their means, and the other decoders attend to all tokens.
features:
  image: [resnet18, resnet50]
  image_video: [resnet50, i3d_inflated]
  grid_video: [resnet18_grid, i3d_inflated]

# Rarer words become <UNK>. Name `datasets` here to take words from only some of them.
vocabulary: {threshold: 4}

# Each experiment exports its best epoch on validation, and only that is scored on the test split.
experiments:
  xe:  # 1. Cross-entropy, which everything else starts from
    features: image
    model: {embedding: 128, hidden: 128, layers: 1, dropout: 0.2}  # the defaults: 512, 1024, 2 and 0.5
    batch_size: 32
    rate: 5.0e-3
    epochs: 14  # raise it while the validation score improves; the run resumes
    decoding: {forbid: []}  # plain greedy; by default, repeats, <UNK> and endings like "with" are forbidden

  scst_cider:  # 2. Self-critical training on plain CIDEr, which rewards repetition
    # The sweeps below supply `start: xe`, `objective: scst`, `reward: cider`, the rate, and their three best values.
    like: initial_epoch  # set `start_epoch: 12` here to override that sweep
    epochs: 3

  scst_cider_d:  # 3. The same on CIDEr-D
    like: scst_cider
    reward: cider_d  # or bleu_4

  xe_video:
    like: xe
    features: image_video

  scst_video:  # 4. The same with video features
    like: scst_cider_d
    start: xe_video
    seeds: [0, 1]  # several seeds show how much of a difference is noise

  attention:  # 5. An attention LSTM and a Transformer, then an ensemble
    features: grid_video
    model: {architecture: attention_lstm, embedding: 64, hidden: 96, attention: 48, dropout: 0.1}
    batch_size: 8
    captions_per_item: 5  # they share one pass through the encoder, which is much faster
    rate: 4.0e-3
    rate_decay: 0.8  # every third epoch
    drop_worst: 0.2  # after the sixth epoch, drop each batch's highest-loss captions; useful if some are mismatched
    epochs: 12
    decoding: {search: beam, beam: 5, length_penalty: 1}  # without the penalty, beams prefer short captions

  transformer:
    like: attention
    model: {architecture: transformer, hidden: 64, feedforward: 128, heads: 4, layers: 1, encoder_layers: 1}
    warmup_steps: 100
    rate_decay: 1

  attention_rl:
    start: attention
    objective: leave_one_out  # a sample's baseline is the other four; or scst, or reinforce
    rate: 5.0e-4
    epochs: 3

  ensemble:
    like: mix  # or `members`, and `weights` unless they are equal

# A sweep is an experiment with one setting varied. Its trials run in parallel, and validation selects the best.
sweeps:
  clip:
    start: xe
    start_epoch: 12
    objective: scst
    reward: cider
    stopping: false  # as published; the report shows where the stopping rule would have ended the run
    rate: 5.0e-4  # a tenth of XE's; presets/thesis.yaml has a twentieth
    epochs: 1
    vary: {clip: [0.1, 0]}  # 0 is off; a single value pins the setting and runs nothing
  decay:
    like: clip
    vary: {weight_decay: [0, 1.0e-6]}
  initial_epoch:
    like: decay
    vary: {start_epoch: [10, 12]}
  mix:
    members: [attention_rl, transformer]
    decoding: {search: beam, length_penalty: 1}
    vary: {weights: [[1, 0], [0.5, 0.5], [0, 1]]}
