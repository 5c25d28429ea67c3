"""Five marker genes for each of four kinds of tumour, found without the diagnoses.

    python examples/gene_expression.py FOLDER

FOLDER holds Khan_xtrain.csv and Khan_ytrain.csv: the data of Khan et al. (2001), as the ISLP package ships it.
"""

import sys
from pathlib import Path

import pandas as pd

import gum_dask as gd

folder = Path(sys.argv[1])
expression = pd.read_csv(folder / "Khan_xtrain.csv")
diagnoses = pd.read_csv(folder / "Khan_ytrain.csv").iloc[:, 0].rename("diagnosis")

# Uncentred, the genes that are high in every sample would be on every list.
above_usual = expression - expression.mean()
summary = gd.summarize(gd.read_matrix(above_usual.to_numpy(), item_ids=expression.columns), 4, 5)
print(summary)
print()
print(pd.crosstab(pd.Series(summary.labels, name="group"), diagnoses))
