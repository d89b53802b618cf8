"""From a loader's or a dataset's options to a plan for each of its views."""
