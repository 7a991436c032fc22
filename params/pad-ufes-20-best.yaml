# The most accurate recipe that we found, at about ten times the default's cost in features.
extends: pad-ufes-20
title: PAD-UFES-20, larger backbones
public: true
only_when_named: true
backbones: [vit_base_patch16_224.augreg_in21k, vit_base_patch14_dinov2.lvd142m]
views: [{}, {rotation: 180, zoom: 1.6}, {rotation: 90, zoom: 2.5}]
notebooks:
  03_fusion_vs_image:
  04_missingness_sweep:
  05_subgroup_breakdown:
