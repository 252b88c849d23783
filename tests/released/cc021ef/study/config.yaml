title: Released formats
datasets: {walls: {format: csv, captions: captions.csv, media: media}}
precision: fp32
tokeniser: words
encoders: {tiny: {weights: ./encoder, tokens: grid, grid: 2}}
features: {image: [tiny]}
vocabulary: {threshold: 2}
metrics: [cider_d]
experiments:
  lstm:
    features: image
    model: {embedding: 12, hidden: 12, layers: 2, dropout: 0}
    batch_size: 8
    rate: 0.03
    epochs: 30
  transformer:
    like: lstm
    model: {architecture: transformer, hidden: 12, feedforward: 16, heads: 2, layers: 1, encoder_layers: 1,
            dropout: 0, feature_dropout: 0, tied: true}
    optimizer: muon
    average_after: 0
    drop_worst: 0.2
    drop_worst_after: 0
    rate: 0.02
  attention_lstm:
    like: lstm
    model: {architecture: attention_lstm, embedding: 12, hidden: 12, attention: 8, dropout: 0}
    decoding: {search: beam, beam: 2}
  language_model:
    like: lstm
    model: {architecture: language_model, weights: ./gpt2, freeze: false, dropout: 0, feature_dropout: 0}
    rate: 0.01
  ensemble:
    members: [lstm, attention_lstm]
    weights: [1, 2]
    decoding: {search: beam, beam: 2}
