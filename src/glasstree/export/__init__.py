"""Export a model as SQL, Python, ONNX or PMML that predicts exactly as the model does."""
