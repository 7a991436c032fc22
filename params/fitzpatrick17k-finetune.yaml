# The networks of Hasan et al., with their last five blocks trained: see docs/running-at-scale.md.
extends: fitzpatrick17k
title: Fitzpatrick17k, fine-tuned
public: true
only_when_named: true
draws: 1
audited: caen
limits:
  - >-
    The data set's "malignant" is wide. It includes actinic keratosis, mycosis fungoides and Kaposi
    sarcoma.
  - >-
    Photos from Atlas Dermatologico carry a stamp in the bottom left corner. That atlas holds more
    dark skin and fewer cancers than the other, so a model can profit from reading the stamp.
  - >-
    Each network is trained once, so the intervals leave out how much another seed would move it.
  - >-
    The rate and depth of tuning come from one earlier trial on these photos. The augmentation was
    chosen among four on a part of the second fold, which flatters that fold a little; the first
    fold and the test photos of the split by image were not scored for it.
  - >-
    The ResNet-50 baseline takes the rate and epochs that were chosen for EfficientNet-B0, which may
    not suit it. The VGG-19 baseline of Hasan et al. is not part of this report.
  - The tone is the label by Scale AI, and the second tone the label by Centaur Labs.
notebooks:
  07_cost_aware_training:
    tuned_blocks: 5
    seeds: 1
    rest_on_first_fold: true
  08_robustness_saliency: {tuned_blocks: 5, backbones: [efficientnet_b0.ra_in1k]}
  05_subgroup_breakdown:
