"""The allowlist of classes and functions that a model file may reference, and so import."""

from importlib import import_module
from typing import Any

FIRST_PARTY_PREFIX, USER_PREFIX = "sklearn_cl.", "user."
BIT_GENERATORS = ("PCG64", "PCG64DXSM", "SFC64")

# First-party classes are saved as "sklearn_cl.Name". Never remove or reuse a name.
_FIRST_PARTY_PUBLIC = {
    "alarms": "ColumnSummary Threshold",
    "anomaly": "DevNet MOGAAL NearestNeighborDetector OmniAnomaly PCAReconstruction REPEN SOGAAL",
    "buffers": "Buffer CBRS DriftAudit ECBRS Reservoir Ring",
    "compat": "RiverAnomalyDetector RiverClassifier",
    "learners": """AGEMClassifier AlarmClassifier BufferCollector BufferedForestClassifier
        CBRSClassifier ECBRSClassifier EWCClassifier GEMClassifier GSSClassifier MIRClassifier MLP
        NeuralClassifier PAPAClassifier ReplayClassifier SIClassifier SemiSupervisedClassifier""",
    "monitor": "Learned Monitor Taught",
    "pipeline": "StreamPipeline",
    "preprocessing": "FlowEncoder HostContext",
}
# Maps each saved name to the current path of its class, which can thus be moved or renamed.
_FIRST_PARTY_PRIVATE = {
    "ProbabilityCalibrator": "_calibration.probabilities.ProbabilityCalibrator",
    "Compressor": "_utils.scaling.Compressor",
    "LogScaler": "_utils.distances.LogScaler",
    "LabelBook": "_utils.labels.IncrementalLabelEncoder",
    "RangeScaler": "_utils.scaling.RangeScaler",
    "Table": "_utils.table.Table",
    "Network": "_neural.Network",
    "StreamScaler": "_neural._scaler.StreamScaler",
    "AlarmRates": "alarms._rates.AlarmRates",
    "BenignWindow": "learners._benign_window.BenignWindow",
    "Generators": "anomaly._gaal.Generators",
    "Embedding": "anomaly._repen.Embedding",
    "RecurrentVAE": "anomaly._vae.RecurrentVAE",
    "RiverFeatures": "compat._features.FeatureMapping",
    "RiverHistory": "compat._history.TrainingHistory",
    "Ensemble": "learners.forest._ensemble.Ensemble",
    "Tree": "learners.forest._tree.Tree",
    "TaskRings": "learners.neural._episodic.TaskRings",
    "ScoredSlots": "learners.neural._gss.GradientScorePolicy",
    "ClassifierNetwork": "_neural.ClassifierNetwork",
    "StepMixture": "learners.neural._step_mixture.StepMixture",
    "Novelty": "learners.semi_supervised._novelty.Novelty",
    "NoveltyView": "learners.semi_supervised._novelty.NoveltyView",
    "Resemblance": "alarms._nearest_attack.NearestAttackIndex",
    "ScoringModel": "learners.semi_supervised._scoring_model.ScoringModel",
    "RowStore": "learners.semi_supervised._stream_sample.RowStore",
    "VerdictForest": "learners.semi_supervised._verdict_forest.VerdictForest",
    "AdoptedModel": "monitor._pipeline_adapter.PipelineAdapter",
    "PrefixLedger": "monitor._pipeline_adapter.PrefixIndex",
    "Inputs": "monitor._encoding.InputEncoder",
    "Ledger": "monitor._deduplication.DeduplicationIndex",
    "RecentFlows": "monitor._review_pool.ReviewPool",
}

# Files use the public path. None of these reads or writes files, or evaluates strings as code.
_THIRD_PARTY = {
    "builtins": "bool float int object str",
    "numpy": """absolute arcsinh exp expm1 float32 float64 int32 int64 log log1p number sinh sqrt
        tanh""",
    "sklearn.compose": "ColumnTransformer make_column_selector",
    "sklearn.decomposition": "IncrementalPCA PCA TruncatedSVD",
    "sklearn.feature_selection": """SelectKBest SelectPercentile VarianceThreshold chi2 f_classif
        mutual_info_classif""",
    "sklearn.impute": "SimpleImputer",
    "sklearn.linear_model": "LogisticRegression Perceptron SGDClassifier",
    "sklearn.naive_bayes": "BernoulliNB GaussianNB MultinomialNB",
    "sklearn.pipeline": "FeatureUnion Pipeline",
    "sklearn.preprocessing": """Binarizer FunctionTransformer MaxAbsScaler MinMaxScaler Normalizer
        OneHotEncoder OrdinalEncoder QuantileTransformer RobustScaler StandardScaler""",
    "skorch": "NeuralNet NeuralNetBinaryClassifier NeuralNetClassifier",
    "skorch.callbacks": """BatchScoring Freezer GradientNormClipping LRScheduler Unfreezer
        WarmRestartLR""",
    "skorch.utils": "freeze_parameter to_numpy unfreeze_parameter",
    "torch": "Tensor device exp relu sigmoid tanh",
    "torch.nn": """AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d AvgPool1d
        AvgPool2d BCELoss BCEWithLogitsLoss BatchNorm1d BatchNorm2d Conv1d Conv2d CrossEntropyLoss
        Dropout Dropout1d Dropout2d ELU Flatten GELU GRU GroupNorm Identity L1Loss LSTM LayerNorm
        LeakyReLU Linear LogSoftmax MSELoss MaxPool1d MaxPool2d Mish ModuleDict ModuleList
        MultiMarginLoss NLLLoss PReLU Parameter RMSNorm ReLU ReLU6 SELU Sequential SiLU Sigmoid
        Softmax Softplus Tanh Unflatten""",
    "torch.nn.functional": "elu gelu leaky_relu relu selu sigmoid silu softplus tanh",
    "torch.optim": """ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax NAdam RAdam RMSprop Rprop
        SGD""",
    "torch.optim.lr_scheduler": """ConstantLR CosineAnnealingLR CosineAnnealingWarmRestarts CyclicLR
        ExponentialLR LinearLR MultiStepLR OneCycleLR PolynomialLR ReduceLROnPlateau StepLR""",
}


def _list_paths(names_by_module: dict[str, str]) -> list[tuple[str, str]]:
    return [
        (name, f"{module}.{name}")
        for module, names in names_by_module.items()
        for name in names.split()
    ]


# Maps each saved name to the full path of its class or function.
REGISTRY = {
    FIRST_PARTY_PREFIX + name: FIRST_PARTY_PREFIX + path
    for name, path in [*_list_paths(_FIRST_PARTY_PUBLIC), *_FIRST_PARTY_PRIVATE.items()]
}
REGISTRY |= {path: path for _, path in _list_paths(_THIRD_PARTY)}

# Unlisted classes of these libraries are rejected: their state is private and can change.
_RESTRICTED_LIBRARIES = {name.partition(".")[0] for name in REGISTRY} | {"pandas", "scipy"}


def find_class(name: str) -> Any:
    """Return the registered class or function with this saved name."""
    if name not in REGISTRY:
        raise ValueError(f"it references {name[:100]!r}, which this release does not allow")
    module, _, attribute = REGISTRY[name].rpartition(".")
    return getattr(import_module(module), attribute)


def get_saved_name(definition: Any) -> str:
    """Return the saved name of a class or function. User code has `USER_PREFIX`."""
    for name, path in REGISTRY.items():
        if path.endswith(f".{definition.__name__}") and find_class(name) is definition:
            return name
    library = (getattr(definition, "__module__", None) or "builtins").partition(".")[0]
    if library in _RESTRICTED_LIBRARIES or definition.__name__ == "<lambda>":
        raise ValueError(f"{definition.__name__} is not on the allowlist for model files")
    return USER_PREFIX + definition.__qualname__
