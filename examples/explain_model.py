"""Three explanations that together account for a model's 569 predictions. Needs shap and scikit-learn."""

import shap
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier

import gum_dask as gd

# The Wisconsin diagnostic data of Wolberg, Street and Mangasarian, which scikit-learn ships.
features, is_benign = load_breast_cancer(return_X_y=True, as_frame=True)
model = GradientBoostingClassifier(random_state=0).fit(features, is_benign)
explanation = shap.TreeExplainer(model)(features)

# The absolute values find the features that matter most either way; without them, those that raise the output.
summary = gd.summarize(explanation.abs, n_groups=3, items_per_group=2, certify=True)
print(summary)
print("\nShare of benign tumours in each group:", is_benign.groupby(summary.labels).mean().round(2).tolist())
