"""scikit-learn estimators, which wrap the learners of ``glasstree.learn`` and ``glasstree.tuning``.

scikit-learn reads the signatures of ``__init__`` and ``fit`` at run time, which evaluates their annotations.
The names in those annotations therefore cannot be imported under ``TYPE_CHECKING``.
"""
