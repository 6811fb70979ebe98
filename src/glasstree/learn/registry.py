"""The learners, by the name that ``--algorithm`` and model files give them."""

from glasstree.learn.cart import CartLearner
from glasstree.learn.id3_c45 import C45Learner, ID3Learner
from glasstree.learn.learner import Learner

_LEARNER_TYPES: tuple[type[Learner], ...] = (ID3Learner, C45Learner, CartLearner)
LEARNERS = {learner_type.algorithm: learner_type for learner_type in _LEARNER_TYPES}
