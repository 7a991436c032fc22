# A synthetic cohort with planted truths (see src/helpers/lesion_audit/data/demo.py). It needs no data.
title: Synthetic demo
credit: Drawn by lesion-audit from a fixed seed. No real patient is shown or described.
synthetic: true
public: true
papers: true
share_images: true
backbones: [resnet18.a1_in1k]
photo_side: 112 # as they are drawn
# To be quick. A real study rests on several draws of the folds, and on more resamples and photos.
draws: 1
resamples: 2000

names:
  bleeds: bleeding
  grew: recent growth
  coin: coin toss
  smoker: smoking
  skin_type: skin type
  tone: skin tone
  tone I-II: light skin (I-II)
  tone III-IV: medium skin (III-IV)
  tone V-VI: dark skin (V-VI)
  sex female: women
  sex male: men
  clinic referral: referral clinic
  clinic screening: screening clinic

cohort:
  table: cohort.csv
  photos: photos
  image_id: image
  patient_id: patient
  label: diagnosis
  malignant: [carcinoma, melanoma]
  biopsied: {column: biopsied}
  unknown: [UNK]
  fields:
    age: number
    sex: category
    site: category
    bleeds: boolean
    grew: boolean
    coin: category
    smoker: boolean
    family_history: boolean
    diameter: number
  subgroups:
    tone:
      column: skin_type
      groups: {I-II: [1, 2], III-IV: [3, 4], V-VI: [5, 6]}
    sex: {column: sex}
    age: {column: age, bins: [50, 65]}
    clinic: {column: clinic}

ledger:
  bleeds: {collected: Drawn to be common in carcinoma., concerns: [], source: the generator}
  coin: {collected: A coin was tossed., concerns: [irrelevant], source: the generator}

population:
  name: an imagined population with skin tones in equal shares
  shares:
    tone: {I-II: 0.333, III-IV: 0.333, V-VI: 0.333}

release: {cancer_sensitivity: 0.85, cancer_specificity: 0.7}

external:
  study: demo
  cohort:
    table: external.csv
    malignant: [carcinoma, melanoma, keratosis]
    biopsied: null
    subgroups: {clinic: null}
  labels: {carcinoma: carcinoma, keratosis: keratosis, melanoma: melanoma, nevus: nevus}
  fields: {age: age, sex: sex}

notebooks:
  01_data_profile:
  02_feature_randomization:
    backbone: resnet18.a1_in1k
    seeds: 2
    epochs: 8
    groups: {habits: [smoker, family_history]}
  03_fusion_vs_image: {pilot_draws: 4}
  04_missingness_sweep: {pilot_draws: 2, masks: 2, shuffles: 2}
  05_subgroup_breakdown:
  06_rebalancing:
  07_cost_aware_training: {backbone: resnet18.a1_in1k, baselines: [], seeds: 2, within: [clinic]}
  08_robustness_saliency:
    backbones: [resnet18.a1_in1k]
    steps: {brightness: [1.0, 0.3], blur: [0.0, 2.0, 4.0], corners: [0.0, 0.3]}
    degraded_per_cell: 8
    most_occluded: 8
    maps_per_cell: 8
  09_external_test:
  10_model_dependence: {most_photos: 100, most_records: 800}
  11_failure_search:
  12_model_comparison:
