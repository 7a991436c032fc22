# What the columns of the saved tables mean. Each page lists those that its tables have.
model: The model, by its name in files. The summary's model card gives its name in words.
versus: What it is compared with. The estimate is the first minus this.
attribute: What patients are grouped by, or "all" for everyone.
group: The patients with that value of the attribute.
tone: The group of skin tone, or "all".
class: The diagnosis that a per-class measure is about. Blank for a measure of all classes.
cohort: Whether the rows are this study's, or the external test's.
records: Which rows were scored, or in what state their records were.
slice: Conditions that all hold for the patients in it.
arm: The fields that were randomized.
scenario: The way in which fields were taken away.
hidden: The share of fields taken away.
form: The state of the form when the model was shown it.
change: What was done to the record or the photo.
target: The field, block or feature of the photo that was changed.
amount: How strongly the photo was changed.
field: A column of the patient's record.
fields: The fields that the model was given.
column: A column of the cohort's table; in a map of the photo, the square's place from the left.
signal: What was used to guess the label.
photo: What was left of the photo.
method: How the field was disturbed.
protocol: How rows were split into training and test.
split: How rows were split into training and test.
view: The rows, or the rating of tone, on which the gap was measured.
draw: Which random division into folds, or which random sample.
seed: Which repeat of the training.
size: Whether the training sets were matched in size.
trained_on: The tone that the model was trained on.
backbone: The pretrained network, by its timm name.
region: The part of the photo that was covered.
corner: The corner of the photo.
row: The square's place from the top of the photo.
side: Whether cancers or other lesions are scored.
subset: Which of the other lesions were scored.
threshold: The cut-off applied to the score.
predicted: The class that was called, or the mean predicted probability in a bin.
among: Whether cancers or other lesions are counted.
metric: The measure. "cancer_" measures are of cancer against the rest.
estimate: Its value. Blank if undefined or withheld.
low: The lower end of its 95% interval; corrected for its family where the page says so.
high: The upper end.
plain_low: The lower end without any correction.
plain_high: The upper end without any correction.
n_images: The images behind the estimate.
n_patients: The patients behind it, or the units that stand in for them.
verdict: What the interval shows, by the rule stated on the page.
direction: Whether the changed calls lean towards cancer or away.
minimum: The least rate that the release rule accepts.
needed: The patients that a group needs for a verdict, under the stated assumptions.
assumed: The true rate assumed for that sample size.
power: The chance of passing with that many.
correlation: How alike the calls on one patient's photos are taken to be.
observed: The rate in the slice, which the search has exaggerated.
overall: The rate for everyone.
case_mix: How much of the gap the slice's diagnoses explain.
published: The figure that the source gives.
tp: Cancers called cancer.
fn: Cancers missed.
tn: Other lesions cleared.
fp: Other lesions called cancer.
