title: PAD-UFES-20
credit: PAD-UFES-20, by Pacheco et al. (2020), doi:10.17632/zr7vgbcyr2.1, CC BY 4.0.
public: true
papers: true
backbones: [vit_small_patch16_224.augreg_in21k_ft_in1k]
views: [{}, {rotation: 180, zoom: 1.6}] # the whole photo, and its centre upside down
limits:
  - >-
    The questionnaire is the 13 fields on habits, ancestry, sex, history, amenities, skin type and
    lesion size. Sex and skin type are thus "not recorded" for the same patients, none with a cancer.
  - >-
    The models' recipes were chosen among about 35 on these same patients, which flatters their
    scores here a little. The external test is free of that.
statements:
  reference_standard: Biopsy for every cancer. Dermatologists' consensus for most other lesions.

names:
  region: body site
  itch: itching
  grew: recent growth
  hurt: pain
  changed: recent change
  bleed: bleeding
  smoke: smoking
  drink: drinking
  background_father: father's ancestry
  background_mother: mother's ancestry
  pesticide: pesticide exposure
  gender: sex
  skin_cancer_history: skin cancer history
  has_piped_water: piped water
  has_sewage_system: sewage system
  fitspatrick: skin type
  diameter_1: lesion width
  diameter_2: lesion height
  biopsed: biopsy
  tone: skin tone
  tone I-II: light skin (I-II)
  tone III-IV: medium skin (III-IV)
  tone V-VI: dark skin (V-VI)
  tone light: light skin # as the external test has them
  tone moderate: medium skin
  tone dark: dark skin
  sex FEMALE: women
  sex MALE: men
  elevation no: flat lesions
  elevation yes: raised lesions
  itch no: lesions that do not itch
  changed yes: lesions that changed of late

cohort:
  folder: pad-ufes-20
  table: metadata.csv
  photos: .
  image_id: img_id
  patient_id: patient_id
  lesion_id: lesion_id
  label: diagnostic
  classes:
    ACK: actinic keratosis
    BCC: basal cell carcinoma
    MEL: melanoma
    NEV: nevus
    SCC: squamous cell carcinoma
    SEK: seborrheic keratosis
  malignant: [BCC, MEL, SCC]
  biopsied: {column: biopsed}
  unknown: [UNK]
  fields:
    age: number
    region: category
    itch: boolean
    grew: boolean
    hurt: boolean
    changed: boolean
    bleed: boolean
    elevation: boolean
    smoke: boolean
    drink: boolean
    background_father: category
    background_mother: category
    pesticide: boolean
    gender: category
    skin_cancer_history: boolean
    cancer_history: boolean
    has_piped_water: boolean
    has_sewage_system: boolean
    fitspatrick: category
    diameter_1: number
    diameter_2: number
  recode:
    background_father: {BRASIL: BRAZIL}
    background_mother: {BRASIL: BRAZIL}
  blocks:
    questionnaire:
      [smoke, drink, background_father, background_mother, pesticide, gender,
       skin_cancer_history, cancer_history, has_piped_water, has_sewage_system,
       fitspatrick, diameter_1, diameter_2]
  subgroups:
    tone:
      column: fitspatrick
      groups: {I-II: [1, 2], III-IV: [3, 4], V-VI: [5, 6]}
    sex: {column: gender}
    age: {column: age, bins: [45, 60, 75]}

notebooks:
  01_data_profile:
  02_feature_randomization:
    backbone: vit_small_patch16_224.augreg_in21k_ft_in1k
    tuned_study: pad-ufes-20-finetune
    groups:
      ancestry and skin type: [background_father, background_mother, fitspatrick]
      water and sewage: [has_piped_water, has_sewage_system]
      diameters: [diameter_1, diameter_2]
      symptoms: [itch, grew, hurt, changed, bleed, elevation]
  03_fusion_vs_image:
  04_missingness_sweep:
  05_subgroup_breakdown:
  06_rebalancing:
  09_external_test:
  10_model_dependence:
  11_failure_search:
  12_model_comparison:

# Illustrative minimums, not clinical guidance: whoever deploys a model must set them.
release: {cancer_sensitivity: 0.8, cancer_specificity: 0.6, cancers: {MEL: 0.8}}

external:
  study: fitzpatrick17k
  cohort:
    label: label
    exclude: {}
  cancer_there: {column: three_partition_label, values: malignant}
  labels:
    actinic keratosis: ACK
    basal cell carcinoma: BCC
    basal cell carcinoma morpheiform: BCC
    melanoma: MEL
    malignant melanoma: MEL
    superficial spreading melanoma ssm: MEL
    squamous cell carcinoma: SCC
    seborrheic keratosis: SEK
  fields: {fitzpatrick_scale: fitspatrick}

# From the interviews with three of the data set's authors in Willem et al. (JMIR, 2025), in our
# words. A field that the interviews do not discuss has no `concerns`, and reads "not assessed".
ledger:
  itch: &asked
    collected: One of the questions that dermatologists said they put to patients.
    concerns: []
    source: &interviews Willem et al. 2025, interviews
  bleed: *asked
  grew: *asked
  age:
    collected: Whole years. The team saw it as a guide to a farm worker's lifetime of sun.
    concerns: []
    source: *interviews
  elevation:
    collected: Taken up about a year into collection, once doctors said that it mattered.
    concerns: [added late]
    contradicted: Said to be missing for many lesions; the published file has no blank and two UNK.
    source: *interviews
  smoke: &habit
    collected: Asked of the patient. People disliked the question, and a no was not always true.
    concerns: [unreliable]
    source: *interviews
  drink: *habit
  pesticide:
    collected: Asked of a largely farming population. Most doctors would not ask it about a lesion.
    concerns: [irrelevant]
    source: *interviews
  has_piped_water: &amenity
    collected: Gathered for demographic research, as a sign of income. The team's model omits it.
    concerns: [irrelevant, shorthand]
    source: *interviews
  has_sewage_system: *amenity
  background_father: &ancestry
    collected: The parent's country of descent as the patient tells it, meant to suggest skin colour.
    concerns: [shorthand]
    source: *interviews
  background_mother: *ancestry
  fitspatrick:
    collected: Judged by a doctor, as a fallback for ancestry. Two doctors may differ by a type.
    concerns: [subjective]
    source: *interviews
  hurt: {collected: Whether the lesion is painful., source: &table "Willem et al. 2025, Table 1"}
  changed: {collected: Whether the lesion has changed of late., source: *table}
  region: {collected: One of a fixed list of body regions., source: *table}
  diameter_1: {collected: The lesion's width., source: *table}
  diameter_2: {collected: The lesion's height., source: *table}
  gender: {collected: Recorded as text., source: *table}
  skin_cancer_history: {collected: Past skin cancer in the patient or a relative., source: *table}
  cancer_history: {collected: Any past cancer in the patient or a relative., source: *table}

published:
  counts:
    {images: 2298, patients: 1373, lesion ids: 1641,
     ACK: 730, BCC: 845, MEL: 52, NEV: 244, SCC: 192, SEK: 235}
  larger_photos: true
  figures:
    randomization: # AUROC
      all_unchanged: {SCC: 0.89}
      all_random: {SCC: 0.80}
    randomization_change: # AUROC with the arm randomized, minus all unchanged
      all_random: {SCC: -0.09, NEV: -0.01, SEK: 0.0}
      cancer_history: {MEL: -0.04}
      background_father: {SEK: 0.01}
    pilot:
      image: {macro_f1: 0.460, macro_auroc: 0.795}
      fusion: {macro_f1: 0.550, macro_auroc: 0.844}
      metadata: {macro_f1: 0.586}
    pilot_sweep: # macro-F1 by the share of fields hidden
      fusion: {0: 0.550, 0.3: 0.535, 0.5: 0.486, 0.7: 0.424}
      dropout_fusion: {0: 0.500, 0.3: 0.460, 0.5: 0.491, 0.7: 0.464}
      metadata: {0: 0.586, 0.7: 0.196}

source:
  page: https://data.mendeley.com/datasets/zr7vgbcyr2/1
  files:
    metadata.csv:
      url: https://data.mendeley.com/public-files/datasets/zr7vgbcyr2/files/fa850265-57da-48f0-ba3e-998b3e44b1f6/file_downloaded
      sha256: 14d145235cedb022548257acb0d84dcd949e2c916f65d2baa7c38ed5339e9527
      size: 316209
    imgs_part_1.zip:
      url: https://data.mendeley.com/public-files/datasets/zr7vgbcyr2/files/1cc2f71f-20a2-412d-b746-a9b9bc20c966/file_downloaded
      sha256: 0ab44f60938bf57445e12f518a8878954cc734e6b0aec6d01194e2d26b4b2dca
      size: 1245184680
    imgs_part_2.zip:
      url: https://data.mendeley.com/public-files/datasets/zr7vgbcyr2/files/559a60ed-5504-475d-996c-6a8bc253b5e7/file_downloaded
      sha256: e2d9a3cbd58e823f5ae33163c48643e7d1b54ae3f9e145f01f8e9f16a363a60b
      size: 1126646990
    imgs_part_3.zip:
      url: https://data.mendeley.com/public-files/datasets/zr7vgbcyr2/files/34dcdf8e-e5f1-4b35-aa0b-5135051ff852/file_downloaded
      sha256: ecc4ef10143a43e1d01cb736773148607a78b530417eb76f2c38ad24bf5d0d2c
      size: 1220565093
