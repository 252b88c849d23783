# An LSTM with SCST on images and videos, at the published settings. For a GPU; docs/methods.md lists the differences.
#
#   uv run snakemake --cores all results/report.html --directory STUDY \
#       --configfile presets/thesis.yaml --config data=DIR
#
# DIR holds the four datasets as laid out below. COCO and TGIF are downloaded if it lacks them. A TRECVID reference file
# has `ID sentence` lines, all annotators' in one file or several, and its videos are named by id.
title: Self-critical video captioning

downloads:  # only what DIR lacks
  coco/annotations/captions_train2014.json:
    url: http://images.cocodataset.org/annotations/annotations_trainval2014.zip
    member: annotations/captions_train2014.json
    checksum: md5:0a379cfc70b0e71301e0f377548639bd
  coco/train2014:
    url: http://images.cocodataset.org/zips/train2014.zip
    member: train2014
    checksum: md5:0da8c0bd3d6becc4dcb32757491aca88
  tgif/tgif-v1.0.tsv:
    url: https://raw.githubusercontent.com/raingo/TGIF-Release/master/data/tgif-v1.0.tsv

datasets:
  coco:
    format: coco
    captions: coco/annotations/captions_train2014.json
    media: coco/train2014
    split: train
  tgif:
    format: tgif
    captions: tgif/tgif-v1.0.tsv
    media: tgif/gifs  # each under the last part of its URL
    follow_links: true
    max_missing: 0.5  # many of the links are dead
    split: train  # all of TGIF, as the published counts imply
  trecvid2017:
    format: trecvid
    captions: trecvid2017/references.txt
    media: trecvid2017/videos
    split: val
    source: &nist NIST gives out TRECVID's video-to-text data under an agreement (trecvid.nist.gov). Put it there.
  trecvid2018:
    format: trecvid
    captions: trecvid2018/references.txt
    media: trecvid2018/videos
    split: test
    source: *nist

encoders:
  resnet101: {architecture: resnet101, weights: timm/resnet101.tv_in1k}
  resnet152: {architecture: resnet152, weights: timm/resnet152.tv_in1k}
  # From https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/I3D_8x8_R50.pyth, saved under STUDY.
  i3d: {architecture: i3d_r50, weights: weights/I3D_8x8_R50.pyth}

features:
  image: [resnet101, resnet152]
  image_video: [resnet152, i3d]

vocabulary: {datasets: [coco], threshold: 4}

experiments:
  xe:  # experiment 1
    features: image
    model: {embedding: 512, hidden: 1024, layers: 2, dropout: 0.5}
    max_words: 20
    batch_size: 128
    optimizer: adam  # as in the thesis's chapter 5; chapter 4 has `rmsprop`
    rate: 1.0e-3
    weight_decay: 1.0e-6
    clip: 0.1
    epochs: 20
    decoding: {forbid: []}  # unconstrained greedy, as published; experiments that start from this one inherit it

  scst_cider:  # experiment 2. For the published best values, add clip: 0.1, weight_decay: 0 and start_epoch: 13.
    like: initial_epoch
    last_epoch: 50

  scst_cider_d:  # experiment 3
    like: scst_cider
    reward: cider_d
    last_epoch: 120

  xe_video:
    like: xe
    features: image_video

  scst_video:  # experiment 4
    like: scst_cider_d
    start: xe_video
    seeds: [0, 1, 2, 3, 4]

sweeps:
  clip:
    start: xe
    start_epoch: 13
    objective: scst
    reward: cider
    stopping: false  # as published; the report shows where the stopping rule would have ended the run
    reward_end_token: false  # as in DeepCaption; it lets captions end in "a man and a"
    rate: 5.0e-5
    last_epoch: 50
    vary: {clip: [0.1, 0]}
  decay:
    like: clip
    vary: {weight_decay: [0, 1.0e-6]}
  initial_epoch:
    like: decay
    epochs: 10  # not published; every trial gets the same number
    vary: {start_epoch: [5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]}
