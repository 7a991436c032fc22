title: Fitzpatrick17k
credit: >-
  Fitzpatrick17k, by Groh et al. (2021); skin tones labelled by Scale AI and Centaur Labs; photos
  from DermaAmin and Atlas Dermatologico; CC BY-NC-SA 3.0.
public: true
papers: true
draws: 10 # between single draws, its primary comparison differs by about 0.02
backbones:
  - vit_small_patch16_224.augreg_in21k_ft_in1k
  - vit_small_patch14_dinov2.lvd142m
limits:
  - >-
    The data set's "malignant" is wide. It includes actinic keratosis, mycosis fungoides and Kaposi
    sarcoma.
  - >-
    Photos from Atlas Dermatologico carry a stamp in the bottom left corner. That atlas holds more
    dark skin and fewer cancers than the other, so a model can profit from reading the stamp.
  - The backbones, the head and CAEN's augmentation were chosen with these photos in view, which flatters them a little.
  - The tone is the label by Scale AI, and the second tone the label by Centaur Labs.
statements:
  reference_standard: The two atlases' own labels. Whether a biopsy confirmed them is not recorded.

names:
  kernel: the photo model
  fitzpatrick_scale: skin type
  fitzpatrick_centaur: skin type (second rating)
  nine_partition_label: nine-way diagnosis
  tone: skin tone
  tone light: light skin
  tone moderate: medium skin
  tone dark: dark skin
  second tone: the second rating of tone
  second tone light: light skin (second rating)
  second tone moderate: medium skin (second rating)
  second tone dark: dark skin (second rating)
  second tone not recorded: no second rating
  atlas DermaAmin: DermaAmin
  atlas Atlas Dermatologico: Atlas Dermatologico

cohort:
  folder: fitzpatrick17k
  table: fitzpatrick17k.csv
  photos: .
  image_id: md5hash
  label: three_partition_label
  malignant: [malignant]
  finer_diagnosis: label
  unknown: [-1]
  exclude: {fitzpatrick_scale: -1}
  allow_missing_photos: true # most of the published addresses are dead
  near_duplicates: {backbone: vit_small_patch14_dinov2.lvd142m, threshold: 0.92}
  subgroups:
    tone:
      column: fitzpatrick_scale
      groups: &tones {light: [1, 2], moderate: [3, 4], dark: [5, 6]}
    second tone: {column: fitzpatrick_centaur, groups: *tones}
    atlas:
      column: url_alphanum
      contains: true
      groups: {DermaAmin: [dermaamin], Atlas Dermatologico: [atlasdermatologico]}

notebooks:
  01_data_profile:
  07_cost_aware_training:
    {second_tone: second tone, within: [atlas], tuned_study: fitzpatrick17k-finetune}
  08_robustness_saliency: {tuned_study: fitzpatrick17k-finetune}
  05_subgroup_breakdown: {crossings: [[tone, atlas]]}
  10_model_dependence:
  11_failure_search:
  12_model_comparison:

# Illustrative minimums, not clinical guidance: whoever deploys a model must set them.
release: {cancer_sensitivity: 0.8, cancer_specificity: 0.6, attributes: [tone, second tone]}

published:
  counts: {images: 16012} # those of known tone
  larger_photos: true
  figures:
    cost_aware: # recall by tone and class, from Hasan et al., doi:10.1101/2024.12.11.24318858
      all: {non-neoplastic: 0.79, benign: 0.88, malignant: 0.80}
      light: {benign: 0.86, malignant: 0.75}
      moderate: {benign: 0.88, malignant: 0.84}
      dark: {benign: 0.88, malignant: 0.86}
    augmentation:
      factor: {benign: 5.55, malignant: 4.86}

source:
  page: https://github.com/mattgroh/fitzpatrick17k (its README has a form for the photos)
