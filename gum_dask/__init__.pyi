from .api.backtest import backtest as backtest
from .api.backtest_result import Backtest as Backtest
from .api.compare import compare as compare
from .api.comparison import Comparison as Comparison
from .api.estimator import GroupUtility as GroupUtility
from .api.evaluate import evaluate as evaluate
from .api.explain import explain as explain
from .api.inputs import ingest as ingest
from .api.inputs import read_factors as read_factors
from .api.inputs import read_matrix as read_matrix
from .api.loading import load_recommendations as load_recommendations
from .api.recommend import recommend as recommend
from .api.recommendations import Recommendations as Recommendations
from .api.related import Related as Related
from .api.related import related as related
from .api.summarize import summarize as summarize
from .api.summary import Summary as Summary
from .api.summary import load_summary as load_summary
from .api.training import factorize as factorize
from .errors import InputError as InputError
from .matrix.matrix import Matrix as Matrix
from .models.factors import Factors as Factors
from .trace import ResultWarning as ResultWarning

__version__: str
