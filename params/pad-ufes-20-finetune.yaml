# The randomization paper's own procedure: every layer trained, in mixed precision, with early
# stopping, on a 70/15/15 split by image. That is 175 fine-tunes: see docs/running-at-scale.md.
extends: pad-ufes-20
title: PAD-UFES-20, fine-tuned
public: true
only_when_named: true
notebooks:
  02_feature_randomization:
    protocols: [paper]
    tuned_blocks: -1
    epochs: 8
    batch: 32
