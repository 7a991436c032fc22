model: The model, by its name in the study file.
