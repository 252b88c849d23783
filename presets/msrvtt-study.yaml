# An LSTM with SCST and its sweeps, with image and video features, on 1,000 MSR-VTT clips, sized for two CPU cores.
#
#   uv run snakemake --cores all results/report.html --directory STUDY \
#       --configfile presets/msrvtt-study.yaml --config data=DIR
#
# DIR holds videos/, test_videodatainfo.json, and the lists train.txt, val.txt and test.txt with one video id per line.
title: Self-critical training on MSR-VTT clips

datasets:
  msrvtt:
    format: msrvtt
    captions: test_videodatainfo.json
    media: videos
    splits: {train: train.txt, val: val.txt, test: test.txt}
    source: MSR-VTT's clips are for research only, and come from its authors at Microsoft Research. Put them there.

encoders:
  resnet50: {architecture: resnet50, weights: timm/resnet50.a1_in1k}
  resnet18: {architecture: resnet18, weights: timm/resnet18.a1_in1k}
  # These two have the same weights and the same eight frames. Only I3D uses their order, so the second shows
  # whether a gain comes from motion or just from more frames.
  i3d_inflated: {architecture: i3d_r50_inflated, weights: timm/resnet50.a1_in1k, stride: 16, size: 144}
  resnet50_frames: {architecture: resnet50, weights: timm/resnet50.a1_in1k, frames: clip, stride: 16, size: 144}

features:
  image: [resnet50, resnet18]
  image_video: [resnet50, i3d_inflated]
  image_frames: [resnet50, resnet50_frames]

# With so few clips, noise is a large part of any difference, so the experiments that compare features run twice.
experiments:
  xe:  # experiment 1
    features: image
    model: {embedding: 256, hidden: 256, layers: 1, dropout: 0.5}
    rate: 3.0e-3
    weight_decay: 5.0e-5
    epochs: 10
    decoding: {forbid: []}  # unconstrained greedy, so that reward hacking is visible

  scst_cider:  # experiment 2
    like: initial_epoch
    epochs: 12

  scst_cider_d:  # experiment 3
    like: scst_cider
    reward: cider_d
    seeds: [0, 1]

  xe_video:
    like: xe
    features: image_video

  scst_video:  # experiment 4
    like: scst_cider_d
    start: xe_video
    seeds: [0, 1]

  xe_frames:
    like: xe
    features: image_frames

  scst_frames:  # the control for experiment 4
    like: scst_cider_d
    start: xe_frames
    seeds: [0, 1]

sweeps:
  clip:
    start: xe
    start_epoch: 8
    objective: scst
    reward: cider
    stopping: false  # as published; the report shows where the stopping rule would have ended the run
    rate: 4.0e-4  # eight times presets/thesis.yaml's, since a run here has about a hundredth of its steps
    steps_per_epoch: 60
    epochs: 1
    vary: {clip: [0.1, 0]}
  decay:
    like: clip
    vary: {weight_decay: [0, 1.0e-6]}
  initial_epoch:
    like: decay
    vary: {start_epoch: [6, 8, 10]}
