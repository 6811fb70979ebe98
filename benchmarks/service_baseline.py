"""The FastAPI and scikit-learn service that service.py compares with. It stores and explains nothing."""

import os
import pickle
from pathlib import Path

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

FEATURE_NAMES = [f"v{index}" for index in range(30)]
MODEL_PATH_VARIABLE = "BASELINE_MODEL_PATH"


class ScoreRequest(BaseModel):
    id: str
    features: dict[str, float]


class ScoreResponse(BaseModel):
    id: str
    score: float
    action: str


def create_app():
    """Build what a tutorial would, in its fastest form: an ``async`` route, which needs no thread pool."""
    app = FastAPI()
    tree = pickle.loads(Path(os.environ[MODEL_PATH_VARIABLE]).read_bytes())

    @app.post("/v1/score")
    async def score(request: ScoreRequest) -> ScoreResponse:
        X = np.array([[request.features[name] for name in FEATURE_NAMES]])
        probability = tree.predict_proba(X)[0, 1]
        return ScoreResponse(
            id=request.id, score=probability, action="review" if probability >= 0.5 else "pass"
        )

    return app
