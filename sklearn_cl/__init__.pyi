from .learners import CBRSClassifier as CBRSClassifier
from .learners import ECBRSClassifier as ECBRSClassifier
from .learners import ReplayClassifier as ReplayClassifier
