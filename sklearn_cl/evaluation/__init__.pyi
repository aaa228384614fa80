from ._metrics import detection_metrics as detection_metrics
from ._metrics import family_recall_score as family_recall_score
from ._metrics import recall_per_family as recall_per_family
from ._prequential import PrequentialRun as PrequentialRun
from ._prequential import prequential as prequential
from ._prequential_result import PrequentialResult as PrequentialResult
from ._tasks import TaskResult as TaskResult
from ._tasks import evaluate_tasks as evaluate_tasks
