# Compare bf16 with fp32 in feature extraction, training and search, on two small models with three seeds each.
#
#   uv run snakemake --cores all results/scores.csv --directory STUDY --configfile benchmarks/precision.yaml --config data=DIR
datasets:
  flickr8k:
    format: flickr8k
    captions: Flickr8k.token.txt
    media: images
    splits: {train: Flickr_8k.trainImages.txt, val: Flickr_8k.devImages.txt, test: Flickr_8k.testImages.txt}

encoders:
  fp32: &grid {architecture: resnet18, weights: timm/resnet18.a1_in1k, size: 96, tokens: grid, grid: 3, precision: fp32}
  bf16: {<<: *grid, precision: bf16}
features: {fp32: fp32, bf16: bf16}
metrics: cider_d

experiments:
  attention_fp32:
    features: fp32
    precision: fp32
    decoding: {search: beam, length_penalty: 1, precision: fp32}
    model: {architecture: attention_lstm, embedding: 96, hidden: 128, attention: 48, dropout: 0.2}
    batch_size: 24
    captions_per_item: 5
    rate: 5.0e-3
    rate_decay: 0.6
    rate_decay_every: 1
    epochs: 4
    seeds: [0, 1, 2]
  attention_bf16: {like: attention_fp32, <<: &bf16 {features: bf16, precision: bf16, decoding: {precision: bf16}, seeds: [0, 1, 2]}}

  transformer_fp32:
    like: attention_fp32
    model: {architecture: transformer, hidden: 128, feedforward: 256, heads: 4, layers: 1, encoder_layers: 0, feature_dropout: 0.2}
    warmup_steps: 100
    seeds: [0, 1, 2]
  transformer_bf16: {like: transformer_fp32, <<: *bf16}

  policy_fp32: {start: attention_fp32, objective: leave_one_out, rate: 5.0e-4, epochs: 1, seeds: [0, 1, 2]}
  policy_bf16: {like: policy_fp32, start: attention_bf16, seeds: [0, 1, 2]}
