# Drafted by `lesion-audit new`. Check each guess; `lesion-audit check` shows the effect.
title: clinic
credit: "" # whose data these are, for the foot of each page

cohort:
  table: cohort.csv
  label: dx
  malignant: [mel]
  patient_id: patient_id
  # The classes are [mel, nevus].
  unknown: [] # answers that mean 'not known'
  fields: # model inputs: number, category or boolean
    age: number
    sex: category
  subgroups:
    sex: {column: sex}
    age: {column: age, bins: [45, 60, 75]}

# Every group must reach both for the model to pass. Set your own.
release: {cancer_sensitivity: 0.8, cancer_specificity: 0.6}

notebooks:
  01_data_profile:
  # 02_feature_randomization: # needs photos, and 200 records with no blank
  03_fusion_vs_image:
  # 04_missingness_sweep: # needs photos and fields
  05_subgroup_breakdown:
  06_rebalancing:
  # 07_cost_aware_training: # needs photos, and a subgroup named tone with its groups in order
  # 08_robustness_saliency: # needs photos, and a subgroup named tone with its groups in order
