from ._detector import Detector as Detector
from ._devnet import DevNet as DevNet
from ._neural import NeuralDetector as NeuralDetector
from ._pca import PCAReconstruction as PCAReconstruction
from ._repen import REPEN as REPEN
from ._threshold import peaks_over_threshold as peaks_over_threshold
