# The procedure of Willem et al., with the last two blocks trained, for the arms that they make
# claims about. For every layer and every arm, see docs/running-at-scale.md.
extends: pad-ufes-20
title: PAD-UFES-20, fine-tuned
public: true
only_when_named: true
external: null
limits:
  - Willem et al. tune a whole network. Here only its last blocks learn, unless the page says otherwise.
  - >-
    Their split by image tests 15% of the complete records, so the rarer diagnoses have about ten
    photos each or fewer, and a patient can be on both sides.
  - The head's design was chosen on these same records, which flatters it a little.
notebooks:
  02_feature_randomization:
    protocols: [paper]
    tuned_blocks: 2
    tuned_epochs: 2
    tuned_rate: 4e-4 # the best of 1e-4, 4e-4 and 1e-3 on the validation rows
    seeds: 3
    only_arms: [cancer_history, background_father]
    only_controls: [SCC] # the class of their main claim
