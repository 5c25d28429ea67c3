from .api.estimator import GroupUtility as GroupUtility
from .api.evaluation.backtest import backtest as backtest
from .api.evaluation.evaluate import evaluate as evaluate
from .api.evaluation.result import Backtest as Backtest
from .api.explaining.explain import explain as explain
from .api.inputs import ingest as ingest
from .api.inputs import read_factors as read_factors
from .api.inputs import read_matrix as read_matrix
from .api.recommendations.loading import load_recommendations as load_recommendations
from .api.recommendations.recommend import recommend as recommend
from .api.recommendations.result import Recommendations as Recommendations
from .api.summaries.compare import compare as compare
from .api.summaries.comparison import Comparison as Comparison
from .api.summaries.result import Summary as Summary
from .api.summaries.result import load_summary as load_summary
from .api.summaries.summarize import summarize as summarize
from .api.training import factorize as factorize
from .errors import InputError as InputError
from .matrix.matrix import Matrix as Matrix
from .models.factors import Factors as Factors
from .trace import ResultWarning as ResultWarning

__version__: str
