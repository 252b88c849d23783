# The attention LSTM and the Transformer on COCO's Karpathy split, at the settings of ImageCaptioning.pytorch. For a GPU.
#
#   uv run snakemake --cores all results/report.html --directory STUDY \
#       --configfile presets/coco.yaml --config data=DIR
#
# DIR holds Karpathy's dataset_coco.json, and the directory trainval/ of the bottom-up features with 10 to 100 regions
# (Anderson et al., 2018). The images are not needed.
title: COCO, Karpathy split

downloads:  # only what DIR lacks
  dataset_coco.json:
    url: https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip
    member: dataset_coco.json
    checksum: md5:4fa8c08369d22fe16e41dc124bd1adc2

datasets:
  coco:
    format: karpathy
    captions: dataset_coco.json
    source: >-
      The bottom-up features are not downloaded, since their authors' URL is reported dead. Unpack a copy of
      trainval.zip into the data directory. Or get the converted features that data/README.md of
      github.com/ruotianluo/ImageCaptioning.pytorch links to, and set the encoder's `files` to their directory of
      .npz files.
    # media: images  # the parent of train2014/ and val2014/, for images in the report or for another encoder

encoders:
  # Not `tokens: regions`: DETR was trained on images that are in this test split.
  bottom_up:
    files:
      - trainval/karpathy_train_resnet101_faster_rcnn_genome.tsv.0
      - trainval/karpathy_train_resnet101_faster_rcnn_genome.tsv.1
      - trainval/karpathy_val_resnet101_faster_rcnn_genome.tsv
      - trainval/karpathy_test_resnet101_faster_rcnn_genome.tsv

features:
  regions: [bottom_up]

vocabulary: {threshold: 6}

published:
  att2in2, XE: {scores: {cider_d: 1.089}, source: &zoo ImageCaptioning.pytorch's model zoo}
  att2in2, SCST: {scores: {cider_d: 1.173}, source: *zoo}
  att2in2, leave-one-out: {scores: {cider_d: 1.195}, source: *zoo}
  Transformer, XE: {scores: {cider_d: 1.126}, source: *zoo}
  Transformer, SCST: {scores: {cider_d: 1.277}, source: *zoo}
  Transformer, leave-one-out: {scores: {cider_d: 1.303}, source: *zoo}

experiments:
  attention:
    features: regions
    model: {architecture: attention_lstm, embedding: 512, hidden: 512, attention: 512}
    batch_size: 10
    captions_per_item: 5
    rate: 5.0e-4
    rate_decay: 0.8
    weight_decay: 0
    epochs: 30
    decoding: {search: beam, beam: 5}
  attention_scst: {start: attention, objective: scst, samples: 5, rate: 5.0e-5, epochs: 20}
  attention_leave_one_out: {like: attention_scst, objective: leave_one_out}

  transformer:
    features: regions
    model: {architecture: transformer}
    batch_size: 10
    captions_per_item: 5
    warmup_steps: 20000
    weight_decay: 0
    epochs: 15
    decoding: {search: beam, beam: 5}
  transformer_scst: {start: transformer, objective: scst, samples: 5, rate: 1.0e-5, epochs: 15}
  transformer_leave_one_out: {like: transformer_scst, objective: leave_one_out}
