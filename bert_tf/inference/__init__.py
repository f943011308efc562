"""Running a model on devices, and turning texts into answers."""
